"""Caption and classification scores."""
