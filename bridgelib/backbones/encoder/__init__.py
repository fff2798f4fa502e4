"""Images and class names become SigLIP2 features."""
