"""Where the stages read and write, from the project's root. A test holds dvc.yaml to these."""

from pathlib import Path

# Links to the user's files, through which DVC watches them.
LINKS = Path(".links")
CAPTION_SOURCE, CAPTION_IMAGES = LINKS / "caption-source", LINKS / "caption-images"
CLASS_SOURCE, CLASS_IMAGES, CLASS_NAMES = LINKS / "class-source", LINKS / "class-images", LINKS / "class-names"
ENCODER_FOLDER, LM_FOLDER = LINKS / "encoder", LINKS / "lm"

DEMO_SCENES, DEMO_DIGITS = Path("data/demo/scenes"), Path("data/demo/digits")
UNPACKED_CAPTIONS, UNPACKED_CLASSES = Path("data/unpacked/captions"), Path("data/unpacked/classes")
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
RECEIPT, MACHINES = Path("data/tracked.txt"), Path("data/machines")
