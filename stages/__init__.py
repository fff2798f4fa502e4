"""One short Hydra script a stage: settings in, one library call, files out."""

from bridgelib.core.program import start_quickly, stop_quietly

start_quickly()
stop_quietly()
