"""Users' files become one table of images and one of texts."""
