"""Streamed moments and principal axes."""
