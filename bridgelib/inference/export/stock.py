"""Write a captioner that started from a pretrained model as a stock checkpoint of that model's family."""

import json
import shutil
from pathlib import Path
from typing import Any

from bridgelib.backbones.families import FAMILIES
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.pretrained import as_stock_model
from bridgelib.core.formats import write_json

_PROCESSOR_FILES = (
    "*processor_config.json",
    "chat_template.*",
    "*token*.json",
    "tokenizer.model",
    "vocab.*",
    "merges.txt",
)


def write_stock_checkpoint(model: CaptionModel, generation: dict[str, Any], folder: Path) -> None:
    backbone, stock = model.lm.backbone, as_stock_model(model)
    stock.generation_config.update(**generation, do_sample=False)
    stock.save_pretrained(folder)
    # Copied, because some families' processors cannot even be loaded without torchvision.
    for path in {path for pattern in _PROCESSOR_FILES for path in backbone.folder.glob(pattern)}:
        shutil.copyfile(path, folder / path.name)
    one_view = dict(FAMILIES[backbone.model_type].one_view)
    for path in folder.glob("p*processor_config.json"):
        write_json(path, json.loads(path.read_bytes()) | one_view)
    if (path := folder / "processor_config.json").exists() and "image_processor" in (
        own := json.loads(path.read_bytes())
    ):
        write_json(path, own | {"image_processor": own["image_processor"] | one_view})
