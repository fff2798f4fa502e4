"""The files that hold a captioner's trained weights. Reading their fields needs no torch."""

from pathlib import Path

from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer
from bridgelib.core.formats import Format

CONNECTOR_FILE, PROMPT_FILE, LORA_FILE = "connector.safetensors", "prompt.safetensors", "lora.safetensors"
PROMPT_FORMAT = Format("prompt", 2, migrations={1: lambda fields: fields | {"knows_captions": True, "guide": False}})
LORA_FORMAT = Format("lora", 2)
GUIDE_FILE, GUIDE_FORMAT = "guide.safetensors", Format("guide", 2)


def needs_question(folder: Path) -> bool:
    """Whether a captioner was trained on questions alone."""
    return PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)[1]["knows_captions"] is False


def stored_tokenizer(folder: Path) -> StoredTokenizer | None:
    """Only a captioner of a plain Llama has one."""
    arrays, _ = PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)
    return StoredTokenizer(arrays["tokenizer"].tobytes()) if "tokenizer" in arrays else None
