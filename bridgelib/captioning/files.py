"""The files that hold a captioner's trained weights. Reading their fields needs no torch."""

from bridgelib.core.formats import Format

CONNECTOR_FILE, PROMPT_FILE, LORA_FILE = "connector.safetensors", "prompt.safetensors", "lora.safetensors"
PROMPT_FORMAT = Format("prompt", 2, migrations={1: lambda fields: fields | {"knows_captions": True}})
LORA_FORMAT = Format("lora", 2)
