"""Write a captioner as a folder that transformers loads without bridgelib."""

import json
import re
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from bridgelib.backbones.encoder.stock import stock_tower
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.model import text_only
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import write_json
from bridgelib.core.runtime import Runtime
from bridgelib.inference.bundle import CAPTIONER, CARD, kind_of
from bridgelib.inference.captioner import load_bundle
from bridgelib.inference.export.modeling import BridgeConfig, BridgeModel
from bridgelib.inference.export.stock import write_stock_checkpoint

_ENTRY = "inference.export.modeling"
_OWN_IMPORT = re.compile(r"^from bridgelib\.([\w.]+) import", re.MULTILINE)
_USAGE = """
## With transformers

    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(THIS_FOLDER, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(THIS_FOLDER, trust_remote_code=True)
    print(processor.batch_decode(model.generate(**processor(images=["a.jpg"])), skip_special_tokens=True))
"""


def export_captioner(bundle: Path, folder: Path, *, low: bool | None = None) -> None:
    """In fp32, with any LoRA merged in. `low` replaces the bundle's token mode."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BridgeError(f"{folder} exists and is not empty. Name a new folder.")
    if kind_of(bundle) != CAPTIONER:
        raise BridgeError(
            f"{bundle} is a classifier, and only a captioner is a model that transformers can generate from."
        )
    source, decode, usual_low = load_bundle(bundle, Runtime(torch.device("cpu"), "fp32"))
    low, end = usual_low if low is None else low, source.prompter.template.end
    source.connector.token_grid((1, 1), low=low)  # Refuses a mode that it lacks.
    generation = {
        "num_beams": decode.beams,
        "max_new_tokens": decode.max_tokens or source.longest_answer,
        "min_new_tokens": 1,
        "eos_token_id": end,
        "pad_token_id": end,
    } | ({"length_penalty": decode.length_penalty} if decode.beams > 1 else {})

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        built = Path(scratch, "model")
        if source.paired.is_pretrained:
            usage = write_stock_checkpoint(source, generation, built)
        else:
            usage = _write_with_own_code(source, generation, built, low=low)
        card = (bundle / CARD).read_text("utf-8") if (bundle / CARD).exists() else ""
        (built / CARD).write_text(re.sub(r"\n\n    bridgelib caption .*", "", card) + usage, "utf-8")
        shutil.copytree(built, folder, copy_function=shutil.move, dirs_exist_ok=True)


def _write_with_own_code(source: CaptionModel, generation: dict[str, Any], folder: Path, *, low: bool) -> str:
    """Returns how to use it, for the model card."""
    lm, prompter, spec = source.lm, source.prompter, source.paired.encoder
    lora.merge(lm.model)
    tower, text_model = stock_tower(spec.backbone), text_only(lm.model)
    learned = [token for token in prompter.tokens(Question()) if token.slot]
    prompt = source.embed(sorted(learned, key=lambda token: token.slot))
    connector = {"kind": source.connector.kind, "shape": source.connector.shape}
    for_model = {
        "connector": connector,
        "prompt_length": len(prompt),
        "input_scale": lm.input_scale,
        "layer": spec.layer,
        "low": low,
        "generation": generation,
    }
    for_processor = {
        "encoder": asdict(spec),
        "template": asdict(prompter.template),
        "prompt": prompter.text,
        "connector": connector,
        "low": low,
    }
    with torch.device("meta"):
        model = BridgeModel(BridgeConfig(tower.config, text_model.config, for_model))
    model.vision_tower, model.language_model, model.connector = tower, text_model, source.connector
    model.prompt = torch.nn.Embedding.from_pretrained(prompt.detach())

    model.save_pretrained(folder)
    lm.tokenizer.save_pretrained(folder)
    entry = _copy_code(_ENTRY, folder)
    classes = {
        "AutoConfig": "BridgeConfig",
        "AutoModelForImageTextToText": "BridgeModel",
        "AutoProcessor": "BridgeProcessor",
    }
    auto_map = {"auto_map": {auto: f"{entry}.{own}" for auto, own in classes.items()}}
    write_json(folder / "config.json", json.loads((folder / "config.json").read_bytes()) | auto_map)
    write_json(
        folder / "processor_config.json", {"processor_class": "BridgeProcessor", "bridge": for_processor} | auto_map
    )
    return _USAGE


def _copy_code(module: str, folder: Path) -> str:
    """Copy one of bridgelib's modules, and those that it imports, under flat names. Returns its own."""
    name = module.replace(".", "_")
    if not (target := folder / f"{name}.py").exists():
        code = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
        target.write_text(_OWN_IMPORT.sub(lambda found: f"from .{_copy_code(found[1], folder)} import", code), "utf-8")
    return name
