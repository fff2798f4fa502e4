"""Where the stages read and write, from the project's root. A test holds dvc.yaml to these."""

import os
from dataclasses import dataclass
from pathlib import Path

PIPELINE, PARAMS, REQUIREMENTS = Path("dvc.yaml"), Path("params.yaml"), Path("requirements.txt")
PACKAGE = Path(__file__).resolve().parents[1]
# The stages' scripts and a new project's files. A wheel carries them inside the package; a checkout has them beside it.
TEMPLATE = PACKAGE / "_project" if (PACKAGE / "_project").exists() else PACKAGE.parent
# In a queued or --temp experiment, DVC_ROOT is the real project and the working directory is a copy.
ROOT = Path(os.environ.get("DVC_ROOT", ".")).resolve()
WORK = ROOT / ".work"

# Digests of what DVC cannot watch for itself.
WATCHED = Path("data/watched")
WATCHED_CODE, WATCHED_OWN_STAGES = WATCHED / "code", WATCHED / "own-stages.json"
WATCHED_ENCODER, WATCHED_LM = WATCHED / "encoder.json", WATCHED / "lm.json"

CAPTION_CORPUS, CLASS_CORPUS = Path("data/corpus/captions"), Path("data/corpus/classes")
ENCODER, LM = Path("data/backbones/encoder.json"), Path("data/backbones/lm.json")
CAPTION_ENCODER = Path("data/backbones/caption-encoder.json")
START, RECIPE = Path("data/backbones/start.json"), Path("data/backbones/recipe.json")
CAPTION_FEATURES, CLASS_FEATURES = Path("data/features/captions"), Path("data/features/classes")
ANCHORS = Path("data/features/anchors.safetensors")
VISION_STATS, LANGUAGE_STATS = Path("data/statistics/vision.safetensors"), Path("data/statistics/language.safetensors")
INITIAL_CONNECTOR, ALIGNED_CONNECTOR = Path("data/models/initial.safetensors"), Path("data/models/aligned.safetensors")
UNTUNED, TRAINED, TUNED = Path("data/models/untuned"), Path("data/models/trained"), Path("data/models/tuned")
CAPTIONER, CLASSIFIER = Path("data/models/captioner"), Path("data/models/classifier")
ALIGN_CURVE, TRAIN_CURVE = Path("data/results/align-curve.json"), Path("data/results/train-curve.json")
LORA_CURVE = Path("data/results/lora-curve.json")
CAPTION_RESULTS, CLASS_RESULTS = Path("data/results/captions.json"), Path("data/results/classes.json")
REPORT, METRICS, PLOTS = Path("data/reports/report.html"), Path("data/reports/metrics.json"), Path("data/reports/plots")
PREDICTIONS = Path("data/reports/predictions.csv")
RECEIPT, MACHINES = Path("data/tracked.txt"), Path("data/machines")


@dataclass(frozen=True)
class Task:
    """Captions or classes: each has its own data, and either may be off."""

    name: str  # its key under `data` in params.yaml
    watched: Path
    corpus: Path
    features: Path
    demo: Path

    @property
    def unpacked(self) -> Path:
        return Path("data/unpacked", self.name)

    @property
    def encoding(self) -> Path:
        """Says what code made the shards, so that a clone that pulled them can use them again."""
        return self.features.with_suffix(".json")


CAPTIONS = Task("captions", WATCHED / "captions.json", CAPTION_CORPUS, CAPTION_FEATURES, Path("data/demo/scenes"))
CLASSES = Task("classes", WATCHED / "classes.json", CLASS_CORPUS, CLASS_FEATURES, Path("data/demo/digits"))
TASKS = (CAPTIONS, CLASSES)
