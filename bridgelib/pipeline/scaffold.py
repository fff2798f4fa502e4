"""Start a new pipeline project: configuration and pinned requirements, and no code."""

import json
import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.pipeline.code import COMPUTING, release_of
from bridgelib.pipeline.declaration import outputs
from bridgelib.pipeline.paths import PARAMS, PIPELINE, REQUIREMENTS, TEMPLATE

WORKFLOW, INSTALL = ".github/workflows/verify.yml", f"pip install --requirement {REQUIREMENTS}"
LISTS = (".gitignore", ".dvcignore", ".gitattributes", ".dvc/.gitignore")  # A user's own keep their lines.
# A stage runs again when one of the first changes, so a clone needs these versions to have nothing to do.
_PINNED = (*sorted(name for names in COMPUTING.values() for name in names), "dvc", "hydra-core", "mlflow")


def create_project(folder: Path, data: dict[str, Path]) -> list[str]:
    """`data` holds the user's captions, images and classes, by their keys in params.yaml. Returns any notes."""
    if missing := [str(path) for path in data.values() if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    texts = {name: template(name) for name in (str(PIPELINE), str(PARAMS), ".dvc/config", WORKFLOW, *presets())}
    # DVC deletes whatever is in an output's place.
    if taken := [name for name in (*texts, *map(str, outputs())) if os.path.lexists(folder / name)]:
        raise BridgeError(f"{folder} already has {', '.join(taken)}, so nothing was written. Name another folder.")

    texts[str(PARAMS)] = _pointed_at(texts[str(PARAMS)], data, folder)
    texts[WORKFLOW] = re.sub("pip install .*", INSTALL, texts[WORKFLOW])
    texts |= {name: with_lines(folder / name, template(name)) for name in LISTS}
    texts[str(REQUIREMENTS)], notes = requirements(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not shutil.which("git"):
        texts[".dvc/config"] += "    no_scm = true\n"
    elif not any((parent / ".git").exists() for parent in (folder.resolve(), *folder.resolve().parents)):
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return notes


def template(name: str | Path) -> str:
    return (TEMPLATE / name).read_text("utf-8")


def presets() -> list[str]:
    return sorted(path.relative_to(TEMPLATE).as_posix() for path in TEMPLATE.glob("conf/*/*.yaml"))


def with_lines(path: Path, wanted: str) -> str:
    """The text of a list such as .gitignore, with those of the wanted lines that it lacks."""
    if not path.exists():
        return wanted
    lines = path.read_text("utf-8").splitlines()
    return "\n".join([*lines, *(line for line in wanted.splitlines() if line not in lines), ""])


def requirements(folder: Path, *, repin: bool = False) -> tuple[str, list[str]]:
    """The project's requirements with those added that it lacks, and any notes. `repin` also renews exact versions."""
    installed = metadata.distribution("bridgelib")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    pins, notes = {"bridgelib": f"bridgelib[pipeline]=={installed.version}"}, []
    if origin.get("url", "").startswith("file:"):
        notes.append(
            f"bridgelib was installed from this machine's disk, so {REQUIREMENTS} has only its version. Other machines "
            "and CI must install that first, or have its Git URL in that line."
        )
    elif origin:
        vcs = origin.get("vcs_info")
        url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
        pins["bridgelib"] = f"bridgelib[pipeline] @ {url}  # {installed.version}"
    pins |= {name: f"{name}=={release_of(name)}" for name in _PINNED if release_of(name)}

    lines = (folder / REQUIREMENTS).read_text("utf-8").splitlines() if (folder / REQUIREMENTS).exists() else []
    for number, line in enumerate(lines):
        name = re.split(r"[^\w.-]", line.strip())[0].lower().replace("_", "-")
        if (pin := pins.pop(name, None)) and name == "bridgelib":
            lines[number] = pin
        elif pin and repin:
            lines[number] = re.sub(r"==[^\s;]+", f"=={release_of(name)}", line)
    return "\n".join([*lines, *pins.values(), ""]), notes


def _pointed_at(params: str, data: dict[str, Path], folder: Path) -> str:
    """Data inside the project gets a relative path, so that a clone reads its own. The comments stay."""
    root = Path(os.path.abspath(folder))
    values: dict[str, str | None] = {}
    for key, path in data.items():
        whole = Path(os.path.abspath(path))
        values[key] = f"./{whole.relative_to(root)}" if whole.is_relative_to(root) else str(whole)
    if values.keys() & {"captions", "classes"}:
        values = {"captions": None, "classes": None} | values
    return re.sub(
        r"^  (captions|images|classes): (demo|null)\b",
        lambda line: (
            f"  {line[1]}: {json.dumps(values[line[1]], ensure_ascii=False)}" if line[1] in values else line[0]
        ),
        params,
        flags=re.MULTILINE,
    )
