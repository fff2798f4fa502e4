"""Devices, precisions, memory, and the fastest matrix product on each."""
