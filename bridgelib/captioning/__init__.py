"""The connector that lets a frozen language model see: its start, training, search and scores."""
