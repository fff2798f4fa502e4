"""Tiny random models and data, for unit tests."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, pre_tokenizers, trainers
from tokenizers.models import BPE

from bridgelib import Captioner, FewShotHead
from bridgelib.adapter.anchors import Anchors
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.mlp import Connector
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings, LoraSettings, PromptSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.lora import tune_with_lora
from bridgelib.core.devices import has_int8
from bridgelib.core.runtime import Runtime
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import DataSettings
from bridgelib.inference.classifier_files import ClassifierBundle
from tests.jais import modeling_k2_horizon as k2
from tests.standins import save_jais

FP32, BF16 = Runtime(torch.device("cpu"), "fp32"), Runtime(torch.device("cpu"), "bf16")
INT8 = Runtime(torch.device("cpu"), "int8")
needs_int8 = pytest.mark.skipif(not has_int8("cpu"), reason="this CPU lacks AVX2")
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220), "white": (235, 235, 235)}
CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SEEING_CHAT = CHAT.replace(
    "{{ m.content }}", "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
)
COLOUR_QUESTION = "Which colour?"
_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
}
_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
LANGUAGE_MODELS = {
    "llama": ("llama", _DECODER),
    "qwen3": ("qwen3", _DECODER),
    "gemma2": ("gemma2", _DECODER | {"final_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", _DECODER),
    "gemma3-window": ("gemma3_text", _DECODER | {"sliding_window": 12}),
    "granite": ("granite", _DECODER | {"logits_scaling": 4.0, "embedding_multiplier": 3.0}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 96, "initializer_range": 0.2}),
    "jais2": ("jais2", _DECODER),
    "lfm2": ("lfm2", _DECODER | {"layer_types": ["conv", "full_attention"]}),
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}),
    "mpt": ("mpt", {"d_model": 32, "n_layers": 2, "n_heads": 4, "initializer_range": 0.2}),
    "falcon-h1": (
        "falcon_h1",
        _DECODER
        | {
            "mamba_d_ssm": 32,
            "mamba_n_heads": 4,
            "mamba_d_state": 4,
            "mamba_chunk_size": 8,
            "embedding_multiplier": 5.0,
        },
    ),
    "jais3": ("k2_horizon", _DECODER),
    "jais3-grouped": ("k2_horizon", _DECODER | {"layernorm_num_groups": 2}),
    "gemma3-large": ("gemma3", _DECODER),
    "qwen2": ("qwen2", _DECODER),
    "phi3": ("phi3", _DECODER),
    "olmo": ("olmo", _DECODER | {"clip_qkv": 0.5}),
    "olmo2": ("olmo2", _DECODER),
    "mixtral": ("mixtral", _DECODER | {"num_local_experts": 2}),
    "llama-1536": ("llama", _DECODER | {"hidden_size": 1536, "initializer_range": 0.023}),
}


def tokenizer(chat=False):
    bpe = Tokenizer(BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|end|>", "<|start|>", "<|stop|>", "<unk>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([f"Describe the image. Answer: a {name} picture it is" for name in COLOURS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token="<|end|>",
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=CHAT if chat else None,
    )


class Models:
    """Model folders, each made when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder

    def lm(self, name="llama", runtime=FP32, chat=False):
        folder = self.folder / f"{name}-{chat}"
        if not folder.exists():
            torch.manual_seed(0)
            _write_lm(folder, *LANGUAGE_MODELS[name], tokenizer(chat))
        return LanguageModel.load(Backbone.pin(str(folder)), runtime, trust_remote_code=name.startswith("jais3"))

    def vlm(self, family):
        if not (folder := self.folder / family).exists():
            torch.manual_seed(0)
            _write_vlm(folder, family)
        return Backbone.pin(str(folder))

    def encoder(self, kind="fixed", **settings):
        """The fixed one has an odd grid, 5x5, and pixels to spare, as so400m-patch14-384 has."""
        folder = self.folder / kind
        if not folder.exists():
            text = _TOWER | {"vocab_size": 400, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
            torch.manual_seed(0)
            if kind == "fixed":
                vision = _TOWER | {"patch_size": 4, "image_size": 22}
                model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=vision))
                processor = transformers.SiglipImageProcessorPil(size={"height": 22, "width": 22})
            else:
                vision = _TOWER | {"patch_size": 4, "num_patches": 16}
                model = transformers.Siglip2Model(transformers.Siglip2Config(text_config=text, vision_config=vision))
                processor = transformers.Siglip2ImageProcessorPil(patch_size=4)
            for part in (_roughened(model), processor, tokenizer()):
                part.save_pretrained(folder)
        return EncoderSpec.of(Backbone.pin(str(folder)), FeatureSettings(**{"max_patches": 36} | settings))


def _write_lm(folder, kind, shape, words):
    shape = shape | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    if kind == "k2_horizon":
        words.add_tokens(["<|ifm|im_start|>", "<|ifm|im_end|>"], special_tokens=True)
        config = k2.K2HorizonConfig(**shape | {"vocab_size": len(words) + 2})
        return save_jais(_roughened(k2.K2HorizonForCausalLM(config)), words, folder)
    if kind == "gemma3":  # Its tower has more weights than its text layers.
        shape = {"text_config": shape, "vision_config": _TOWER | {"image_size": 8, "patch_size": 4}}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **shape))
    model.generation_config.eos_token_id = [0, words.convert_tokens_to_ids("<|stop|>")] if words.chat_template else 0
    _roughened(model).save_pretrained(folder)
    return words.save_pretrained(folder)


def _write_vlm(folder, family):
    words = tokenizer()
    markers = ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<|image_start|>", "<|image_end|>"]
    words.add_tokens(["<image>", *markers], special_tokens=True)
    words.chat_template = _SEEING_CHAT
    text = _DECODER | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 3}
    common = {"image_token_id": words.convert_tokens_to_ids("<image>"), "initializer_range": 0.2}
    if family == "idefics3":
        vision = _TOWER | {"image_size": 24, "patch_size": 4}
        config = transformers.Idefics3Config(
            vision_config=vision, text_config=text, scale_factor=3, pad_token_id=3, **common
        )
        images = transformers.Idefics3ImageProcessorPil(max_image_size={"longest_edge": 24})
        transformers.Idefics3Processor(images, words, 4, _SEEING_CHAT).save_pretrained(folder)
    else:
        vision = _TOWER | {"num_patches": 16, "patch_size": 4, "vision_use_head": False}
        text |= {"layer_types": ["conv", "full_attention"]}
        config = transformers.Lfm2VlConfig(vision_config=vision, text_config=text, projector_hidden_size=48, **common)
        words.save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text('{"min_image_tokens": 4, "max_image_tokens": 9}')
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = 2
    _roughened(model).save_pretrained(folder)


def _roughened(model):
    """New models have gains of one and biases of zero, which would hide a path that forgets them."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def picture(seed, colour="red", size=(24, 16)):
    noise = np.random.default_rng(seed).integers(-20, 20, (size[1], size[0], 3))
    return Image.fromarray((np.array(COLOURS[colour]) + noise).astype(np.uint8))


def write_captions(folder, count):
    """Pictures of one colour each, in several shapes, with two captions that name the colour."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption"])
        for number in range(count):
            colour = list(COLOURS)[number % 4]
            picture(number, colour, [(24, 16), (16, 40), (20, 20)][number % 3]).save(
                folder / "images" / f"{number}.png"
            )
            table.writerows([[f"{number}.png", f"a {colour} picture"], [f"{number}.png", f"it is {colour}"]])
    return folder / "captions.csv"


class World:
    """A corpus and its NaFlex features."""

    def __init__(self, models, folder):
        self.models, self.folder, self.spec = models, folder, models.encoder("naflex")
        if not (table := folder / "captions.csv").exists():
            write_captions(folder, 48)
        prepared = prepare_path("captions", table, DataSettings(), folder / "unpacked")
        self.corpus, self.root = prepared.corpus, Path(prepared.source.root)
        self.paths = {image.hash: self.root / image.file for image in self.corpus.images}
        if not (folder / "store").exists():
            extract(self.paths, self.spec, FP32, folder / "store", folder / "pool", patches=True)
        self.store = FeatureStore(folder / "store")

    def model(self, name="llama", runtime=FP32, chat=False, keep=1.0, **prompt):
        lm = self.models.lm(name, runtime, chat)
        torch.manual_seed(0)
        norm = float(next(lm.embedding_rows()).norm(dim=1).mean())
        connector = PairedConnector(Connector(32, 48, lm.width, norm), self.spec, lm.backbone, keep)
        return CaptionModel.start(connector, lm, PromptSettings(**prompt))

    def write_captioner(self, folder, name="llama", chat=False):
        model, settings = self.model(name, chat=chat), TrainSettings(epochs=2, lr=0.01)
        train_captioner(CaptionSet(model, self.store, self.corpus.texts_of("train")), None, settings)
        model.save(folder)
        model = CaptionModel.load(folder, model.lm)
        tune_with_lora(model, self.corpus, self.store, LoraSettings(epochs=20, lr=0.02), settings)
        Captioner.write(folder, model, DecodeSettings(), low=False)
        return model

    def questions(self):
        """One question that needs the image, and one that does not."""
        rows = [
            row._replace(question=question, text=answer)
            for row in self.corpus.texts[::2]
            for question, answer in ((COLOUR_QUESTION, row.text.split()[1]), ("Is it?", "yes"))
        ]
        return replace(self.corpus, texts=rows)

    def write_answerer(self, folder):
        model = self.model()
        tune_with_lora(model, self.questions(), self.store, LoraSettings(epochs=30, lr=0.02), TrainSettings())
        Captioner.write(folder, model, DecodeSettings(beams=1), low=False)

    def write_classifier(self, folder):
        tower, rows = TextEncoder(self.spec.backbone, FP32), self.corpus.texts_of("train")[::2]
        anchors = Anchors.of({name: name for name in COLOURS}, ["{} " * 30], self.spec.backbone, tower.encode)
        labels = [anchors.labels.index(row.text.split()[1]) for row in rows]
        head = FewShotHead.fit(self.store.pooled([row.hash for row in rows]), labels, anchors.vectors)
        ClassifierBundle(head, anchors, self.spec).save(folder)
