"""The data that the demo runs on."""
