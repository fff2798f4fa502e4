"""Errors, stored formats, folder listings and progress bars. Every stage depends on these: keep them small."""
