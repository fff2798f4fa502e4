"""Speed as a ratio to a baseline in the same run. `python -m benchmarks --help` lists the cases."""
