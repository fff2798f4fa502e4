"""StructuredAdapter, the classifier's head that is built on it, and the methods that they are compared with."""
