"""One small reader for each way that people keep captions and classes."""
