"""The files through which training and evaluation speak to the report."""

from pathlib import Path

from bridgelib.core.formats import Fields, Format, is_off

CURVE = Format("loss curve", 1)
CAPTION_RESULTS = Format("caption results", 1)
_BEFORE_THE_HEAD: Fields = {"unlabelled": 0, "reliability": None, "mislabelled": [], "predictions": {}}
CLASS_RESULTS = Format(
    "class results", 2, migrations={1: lambda old: old | _BEFORE_THE_HEAD | {"compared_classes": len(old["classes"])}}
)


def load_curves(*paths: Path) -> dict[str, list[tuple[int, float]]]:
    """Those of the stages that trained."""
    return {
        name: points for path in paths if not is_off(path) for name, points in CURVE.load_json(path).items() if points
    }
