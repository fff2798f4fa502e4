"""Write a captioner as a folder that transformers loads without bridgelib."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path, PurePath
from typing import Any

import torch
from transformers import GenerationConfig

from bridgelib.backbones.encoder.stock import stock_tower
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.model import text_only
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import Question
from bridgelib.core.formats import write_json
from bridgelib.core.runtime import Runtime
from bridgelib.inference.bundle import CARD, frozen_models
from bridgelib.inference.captioner import load_bundle
from bridgelib.inference.card import card_for_export
from bridgelib.inference.export.modeling import BridgeConfig, BridgeModel
from bridgelib.inference.export.processing import CHAT_TEMPLATE, prompt_ids
from bridgelib.inference.export.stock import write_stock_checkpoint
from bridgelib.inference.folders import new_folder

_OWN_IMPORT = re.compile(r"^from bridgelib\.([\w.]+) import", re.MULTILINE)
_USAGE = """
## With transformers

    from transformers import pipeline

    content = [{{"type": "image", "image": "a.jpg"}}, {{"type": "text", "text": {prompt}}}]
    print(pipeline("image-text-to-text", THIS_FOLDER{trust})([{{"role": "user", "content": content}}]))
"""


def export_captioner(bundle: Path, folder: Path, *, low: bool | None = None) -> None:
    """In fp32, with any LoRA merged in. `low` replaces the bundle's token mode."""
    with new_folder(folder) as built:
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
        if source.paired.is_pretrained:
            write_stock_checkpoint(source, generation, built)
        else:
            _write_with_own_code(source, generation, built, low=low, guidance=decode.guidance)
        for path in built.glob("*config.json"):
            write_json(path, json.loads(path.read_bytes(), object_hook=_without_origin))

        card = (bundle / CARD).read_text("utf-8") if (bundle / CARD).exists() else ""
        usage = _USAGE.format(
            prompt=json.dumps("YOUR QUESTION" if source.needs_question else source.prompter.text, ensure_ascii=False),
            trust="" if source.paired.is_pretrained else ", trust_remote_code=True",
        )
        (built / CARD).write_text(card_for_export(card, frozen_models(bundle)) + usage, "utf-8")


def _without_origin(fields: dict[str, Any]) -> dict[str, Any]:
    """transformers records the folder that each part was loaded from."""
    return {key: value for key, value in fields.items() if not key.endswith("name_or_path")}


def _write_with_own_code(
    source: CaptionModel, generation: dict[str, Any], folder: Path, *, low: bool, guidance: float
) -> None:
    lm, prompter, spec = source.lm, source.prompter, source.paired.encoder
    lora.merge(lm.model)
    tower, text_model = stock_tower(spec.backbone), text_only(lm.model)
    learned = [token for token in prompter.tokens(Question()) if token.slot]
    prompt = source.embed(sorted(learned, key=lambda token: token.slot))
    connector = {"kind": source.connector.kind, "shape": source.connector.shape}
    image_id = len(lm.tokenizer)
    shared = {"connector": connector, "low": low, "keep": source.paired.keep, "image_id": image_id}
    lm.tokenizer.add_tokens([f"<|bridge_{slot or 'image'}|>" for slot in range(len(prompt) + 1)], special_tokens=True)
    lm.tokenizer.pad_token = lm.tokenizer.pad_token or lm.tokenizer.convert_ids_to_tokens(prompter.template.end)
    lm.tokenizer.chat_template = CHAT_TEMPLATE
    guide = source.guide._replace(weight=source.guide.weight.float())._asdict() if source.guide else {}
    for_model = shared | {
        "prompt_length": len(prompt),
        "input_scale": lm.input_scale,
        "layer": spec.layer,
        "guide": {name: list(part.shape) for name, part in guide.items()},
        "guidance": guidance,
        "caption_prompt": prompt_ids(prompter, Question(), image_id),
    }
    for_processor = shared | {
        "encoder": asdict(replace(spec, backbone=replace(spec.backbone, id=PurePath(spec.backbone.id).name))),
        "template": asdict(prompter.template),
        "prompt": prompter.text,
    }
    with torch.device("meta"):
        model = BridgeModel(BridgeConfig(tower.config, text_model.config, for_model))
    model.vision_tower, model.language_model, model.connector = tower, text_model, source.connector
    model.prompt = torch.nn.Embedding.from_pretrained(prompt.detach())
    for name, part in guide.items():
        model.register_buffer(f"guide_{name}", part)
    model.generation_config = GenerationConfig(**generation)

    model.save_pretrained(folder)
    lm.tokenizer.save_pretrained(folder)
    modeling, processing = (_copy_code(f"inference.export.{name}", folder) for name in ("modeling", "processing"))
    auto_map = {
        "auto_map": {
            "AutoConfig": f"{modeling}.BridgeConfig",
            "AutoModelForImageTextToText": f"{modeling}.BridgeModel",
            "AutoProcessor": f"{processing}.BridgeProcessor",
        }
    }
    write_json(folder / "config.json", json.loads((folder / "config.json").read_bytes()) | auto_map)
    write_json(
        folder / "processor_config.json", {"processor_class": "BridgeProcessor", "bridge": for_processor} | auto_map
    )


def _copy_code(module: str, folder: Path) -> str:
    """Copy one of bridgelib's modules, and those that it imports, under flat names. Returns its own."""
    name = module.replace(".", "_")
    if not (target := folder / f"{name}.py").exists():
        code = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
        target.write_text(_OWN_IMPORT.sub(lambda found: f"from .{_copy_code(found[1], folder)} import", code), "utf-8")
    return name
