"""The connector, its token grids, and the ways to start it."""
