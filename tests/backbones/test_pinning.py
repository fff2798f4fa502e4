import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from tests.standins import SMOLLM


def test_a_changed_folder_is_another_model(models, tmp_path):
    shutil.copytree(models.lm().backbone.folder, tmp_path / "lm")
    pinned = Backbone.pin(str(tmp_path / "lm"))
    (tmp_path / "lm" / "generation_config.json").write_text("{}")
    assert Backbone.pin(pinned.id) != pinned
    with pytest.raises(BridgeError, match="does not hold the files"):
        _ = pinned.folder


def test_pickled_weights_are_never_loaded(models, tmp_path):
    lm = models.lm()
    lm.model.config.save_pretrained(tmp_path)
    torch.save(lm.model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(BridgeError, match="safetensors"):
        Backbone.pin(str(tmp_path)).frozen(transformers.AutoModelForCausalLM)


def test_offline_a_cached_model_is_found_and_another_gets_one_line(monkeypatch):
    folder = SMOLLM.folder
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script = (
        "from bridgelib.backbones.pinning import *\n"
        f"print({SMOLLM!r}.folder)\n"
        "try: Backbone.pin('nobody/nothing')\nexcept BridgeError as error: print(error)"
    )
    found, message = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert found == str(folder)
    assert message.startswith("nobody/nothing is not a preset or a folder, and cannot be downloaded")


def test_two_threads_never_load_at_once(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    backbone, events = Backbone.pin(str(tmp_path)), []

    class Slow:
        def from_pretrained(self):
            events.append("in")
            time.sleep(0.1)
            events.append("out")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(backbone.pretrained, [Slow, Slow]))
    assert events == ["in", "out", "in", "out"]


@pytest.mark.parametrize("lacking", [None, "model.safetensors", "tokenizer_config.json"])
def test_a_model_that_is_cached_in_part_is_completed(models, tmp_path, monkeypatch, lacking):
    whole = models.lm().backbone.folder
    cached = shutil.copytree(whole, tmp_path / "cached", ignore=lambda *_: [lacking])
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda *_, local_files_only=False, **__: cached if local_files_only else whole,
    )
    assert Backbone("some/model", "0" * 40).folder == (whole if lacking else cached)


def test_a_gated_model_says_so_and_how_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("401 Client Error.\n\nCannot access gated repo", response=Mock(headers={}))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(BridgeError, match="some/model is gated.*hf auth login"):
        Backbone.pin("some/model")
