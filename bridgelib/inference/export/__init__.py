"""Bundles in other tools' formats."""
