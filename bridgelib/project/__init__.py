"""A pipeline project as a whole: start one, and check that it can be rebuilt."""
