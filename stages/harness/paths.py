"""Where the stages read and write, from the project's root. A test holds dvc.yaml to these."""

from pathlib import Path

# Links to the user's files, through which DVC watches them.
CAPTION_SOURCE, CAPTION_IMAGES = Path(".links/caption-source"), Path(".links/caption-images")
CLASS_SOURCE, CLASS_IMAGES = Path(".links/class-source"), Path(".links/class-images")
CLASS_NAMES = Path(".links/class-names")
ENCODER_FOLDER, LM_FOLDER = Path(".links/encoder"), Path(".links/lm")

DEMO_SCENES, DEMO_DIGITS = Path("data/demo/scenes"), Path("data/demo/digits")
CAPTION_CORPUS, CLASS_CORPUS = Path("data/corpus/captions"), Path("data/corpus/classes")
ENCODER, LM = Path("data/backbones/encoder.json"), Path("data/backbones/lm.json")
CAPTION_FEATURES, CLASS_FEATURES = Path("data/features/captions"), Path("data/features/classes")
ANCHORS = Path("data/features/anchors.safetensors")
VISION_STATS, LANGUAGE_STATS = Path("data/statistics/vision.safetensors"), Path("data/statistics/language.safetensors")
INITIAL_CONNECTOR, ALIGNED_CONNECTOR = Path("data/models/initial.safetensors"), Path("data/models/aligned.safetensors")
TRAINED, ADAPTER = Path("data/models/trained"), Path("data/models/adapter.safetensors")
TUNED, LORA_CURVE = Path("data/models/tuned"), Path("data/results/lora-curve.json")
CAPTIONER, CLASSIFIER = Path("data/models/captioner"), Path("data/models/classifier")
ALIGN_CURVE, TRAIN_CURVE = Path("data/results/align-curve.json"), Path("data/results/train-curve.json")
CAPTION_RESULTS, CLASS_RESULTS = Path("data/results/captions.json"), Path("data/results/classes.json")
REPORT, METRICS, PLOTS = Path("data/reports/report.html"), Path("data/reports/metrics.json"), Path("data/reports/plots")
RECEIPT = Path("data/tracked.txt")
