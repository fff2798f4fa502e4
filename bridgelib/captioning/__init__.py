"""Image and text sequences, their loss, and decoding."""
