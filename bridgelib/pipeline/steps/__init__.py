"""What several stages do alike. Unlike the rest of the package, this code decides results."""
