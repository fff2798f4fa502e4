"""StructuredAdapter, the choice of its settings, and the methods it is compared with."""
