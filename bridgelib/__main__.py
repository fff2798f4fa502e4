"""`python -m bridgelib`. In a checkout it runs that checkout's code, as an experiment's copy needs."""

import sys

from bridgelib.cli import main

sys.exit(main())
