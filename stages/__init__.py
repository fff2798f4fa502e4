"""One short Hydra script a stage: settings in, one library call, files out."""

import time

from bridgelib.core.startup import start_quickly

# Taken before a stage imports anything else, so that any later edit to its inputs is seen.
STARTED_NS = time.time_ns()
start_quickly()
