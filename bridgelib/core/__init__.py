"""Errors, stored formats, progress, devices, processes and the image loader."""
