"""The frozen models: naming them exactly, and running them."""
