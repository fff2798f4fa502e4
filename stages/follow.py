"""On a further machine: take part in the next stage that the first machine starts. Not a stage itself."""

import sys
from importlib import import_module

from bridgelib.pipeline import launch
from bridgelib.pipeline.declaration import read_params

if __name__ == "__main__":
    if not launch.under_torchrun():
        launch.run("follow", read_params()["runtime"]["processes"])
    elif task := launch.meet([]):
        name, *sys.argv[1:] = task
        import_module(f"stages.{name}").main()
    else:
        sys.exit("follow: No machine has started a stage. Set PET_NNODES here and for `dvc repro` on the first.")
