"""From users' files to a corpus, and the store of its features."""
