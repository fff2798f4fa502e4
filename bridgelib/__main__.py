"""`python -m bridgelib`. In a checkout it runs that checkout's code, as an experiment's copy needs."""

from bridgelib.cli import program

program()
