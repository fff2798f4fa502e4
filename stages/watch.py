"""Check every setting, and write a digest of each thing that DVC cannot watch for itself."""

import os

from bridgelib.core.formats import write_bytes
from bridgelib.pipeline import paths
from bridgelib.pipeline.program import clear_errors
from bridgelib.pipeline.watch import digests
from bridgelib.pipeline.work import pool_recorded_features


@clear_errors("watch")
def main() -> None:
    for path, content in digests().items():
        write_bytes(path, content)
    pool_recorded_features()
    if "DVC_EXP_NAME" in os.environ:  # Without its output, `track` runs even if the experiment changes nothing.
        paths.RECEIPT.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
