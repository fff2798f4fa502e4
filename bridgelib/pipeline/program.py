"""Start a stage by its name, and end it with a message in place of a traceback."""

import logging
import os
import runpy
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from omegaconf.errors import OmegaConfBaseException

from bridgelib.core.errors import BridgeError, require_choice
from bridgelib.core.formats import OFF, Format
from bridgelib.data.corpus import save_images
from bridgelib.data.settings import DataSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.declaration import Declaration, declarations, script
from bridgelib.pipeline.params import checked_params, explained
from bridgelib.pipeline.start import why_not_needed


def run_stage(name: str, arguments: Sequence[str]) -> None:
    with clear_errors(name):
        require_choice("The stage", name, declarations())
        if name != "watch":  # It checks the settings itself.
            params = checked_params()
            # Asked here, so that a stage with nothing to do does not wait for torch.
            if under_dvc() and _is_off(declarations()[name], params.data):
                return _write_empty_outputs(declarations()[name])
            if reason := why_not_needed(name, params):
                logging.getLogger("bridgelib").info("%s does not apply: %s.", name, reason)
                return _write_empty_outputs(declarations()[name])
    if name != "watch" and _is_main_rank():
        from bridgelib.pipeline.recorder import recorder  # `watch` has no run, and should not wait for this.

        recorder()  # It starts on one core while the stage imports its code on another.
    sys.argv = [name, *arguments]
    runpy.run_path(str(script(name)), run_name="__main__")
    return None


def under_dvc() -> bool:
    """Whether DVC runs this as one of bridgelib's stages, and will record the result."""
    return os.environ.get("DVC_STAGE", "").rpartition(":")[2] in declarations()


@contextmanager
def clear_errors(stage: str) -> Iterator[None]:
    logger = logging.getLogger("bridgelib")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO if _is_main_rank() else logging.ERROR)
    try:
        yield
    except OmegaConfBaseException as error:
        sys.exit(f"{stage}: {explained(error)}")
    except (BridgeError, OSError) as error:
        sys.exit(f"{stage}: {error}")


def remove(path: Path) -> None:
    """A link goes, and what it leads to stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _is_off(declaration: Declaration, data: DataSettings) -> bool:
    """Whether all the data that it follows from belongs to a task that is off."""
    upstream = declaration.upstream()
    tasks = [task for task in paths.TASKS if task.watched in upstream]
    return bool(tasks) and not any(data.uses(getattr(data, task.name)) for task in tasks)


def _write_empty_outputs(declaration: Declaration) -> None:
    """DVC cannot leave a stage out. So each output is a valid file of its kind, with nothing in it."""
    inside = {dep for other in declarations().values() for dep in other.deps if dep.parent in declaration.outs}
    for out in [*declaration.outs, *inside]:  # A later stage may depend on one file of a folder.
        match out.suffix:
            case ".safetensors":
                Format(OFF, 1).save_arrays(out, {}, {})
            case ".json":
                Format(OFF, 1).save_json(out, {})
            case ".parquet":
                save_images([], out)
            case _:
                out.mkdir(parents=True, exist_ok=True)
