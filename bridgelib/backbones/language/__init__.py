"""A frozen language model: loading, probing, prompting and running it."""
