"""Devices, precisions and the fastest matrix product on each."""
