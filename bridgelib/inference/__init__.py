"""Bundles, and the classes that answer from them."""
