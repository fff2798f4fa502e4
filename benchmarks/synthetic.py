"""Any amount of data, and tiny random models to run it through. As a program, it writes the models into a folder."""

import random
import sys
from collections.abc import Iterator
from itertools import accumulate, islice
from pathlib import Path

_SIDE, _WORDS, _TOKENS, _FILES_IN_A_FOLDER = 16, 20_000, 1000, 1000


def write_images(folder: Path, count: int) -> list[str]:
    """Noise, a different image each."""
    generator, names = random.Random(0), [f"{number // _FILES_IN_A_FOLDER}/{number}.ppm" for number in range(count)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(f"P6 {_SIDE} {_SIDE} 255 ".encode() + generator.randbytes(3 * _SIDE**2))
    return names


def captions() -> Iterator[str]:
    """Without end: 6 to 15 made-up words each, as uneven in frequency as real ones."""
    generator = random.Random(0)
    words = ["".join(generator.choices("aeioubdgklmnrst", k=5)) for _ in range(_WORDS)]
    frequencies = list(accumulate(rank**-1.2 for rank in range(1, _WORDS + 1)))
    while True:
        yield " ".join(generator.choices(words, cum_weights=frequencies, k=generator.randint(6, 15)))


def write_models(folder: Path) -> None:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.GPT2Tokenizer(pad_token="<|endoftext|>")
    tokenizer = tokenizer.train_new_from_iterator(islice(captions(), 10_000), _TOKENS, show_progress=False)
    body = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = body | {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    siglip = transformers.SiglipConfig(text_config=text, vision_config=body | {"patch_size": 4, "image_size": _SIDE})
    for part in (transformers.SiglipModel(siglip), transformers.SiglipImageProcessorPil(), tokenizer):
        part.save_pretrained(folder / "encoder")
    for part in (transformers.LlamaForCausalLM(transformers.LlamaConfig(**text)), tokenizer):
        part.save_pretrained(folder / "lm")


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
