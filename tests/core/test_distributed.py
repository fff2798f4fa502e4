"""Three processes against one: shares are uneven, and sometimes empty."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.multiprocessing

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.settings import AlignSettings, DecodeSettings, LoraSettings, StatisticsSettings, TrainSettings
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.captioning.training.alignment import align
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.frozen import teach_prompt
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.captioning.training.lora import tune_with_lora
from bridgelib.core.distributed import Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest, write_json
from bridgelib.core.runtime import take_over_process
from bridgelib.data.features.extraction import extract
from tests.devices import simulated
from tests.faults import contents
from tests.tiny import FP32, World, picture


def everything(own, count, models, world_folder, folder):
    if count > 1:
        torch.set_num_threads(1)
        torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=own, world_size=count)
    world, runtime = World(models, world_folder), replace(FP32, ranks=Ranks(own, count))
    images, output = {file_digest(path): path for path in (folder / "images").iterdir()}, folder / str(count)
    found = {"encoded": extract(images, world.spec, runtime, output / "store", output / "pool", patches=True)}
    for sample in (2, 40):
        spectrum = vision_spectrum(world.store, list(world.paths), 2, StatisticsSettings(sample, 4), runtime.ranks)
        found[f"spectrum of {sample}"] = np.hstack([spectrum.mean, *spectrum.axes, spectrum.deviations]).tolist()

    # Answers of very different lengths show whether the loss is weighted by tokens.
    texts = [row._replace(text=row.text * (1 + number % 5)) for number, row in enumerate(world.corpus.texts)]
    model, corpus = world.model(runtime=runtime), replace(world.corpus, texts=texts)
    found["align"] = align(model.paired, model.lm, world.store, world.corpus.texts_of("train"), AlignSettings(3))
    teach_prompt(CaptionSet(model, world.store, corpus.texts_of("train")), low=False, seed=0)
    found["prompt"] = model.offsets.flatten().tolist()
    for batch_size in (2, 7):
        settings = TrainSettings(epochs=1, batch_size=batch_size, max_tokens=150, mixed_modes=0.3)
        sets = (CaptionSet(model, world.store, corpus.texts_of(split), 150) for split in ("train", "val"))
        callbacks = Callbacks(checkpoint=output / f"checkpoint-{batch_size}-{own}", seconds_between_checkpoints=0)
        state = train_captioner(*sets, settings, callbacks=callbacks)
        found[f"train by {batch_size}"] = [*state.losses, state.validations[0][1]]
    model.save(output / f"model-{own}")
    model = type(model).load(output / f"model-{own}", model.lm)
    found["lora"] = tune_with_lora(model, corpus, world.store, LoraSettings(epochs=1), settings).losses
    found["weights"] = model.connector.second.weight.flatten().tolist()
    found["results"] = evaluate_captioner(
        model, corpus, world.store, DecodeSettings(max_tokens=6, batch_size=2), "full"
    )
    write_json(output / f"{own}.json", found)


@pytest.fixture(scope="module")
def folder(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "images").mkdir()
    for number in range(300):
        picture(number).save(folder / "images" / f"{number}.png")
    everything(0, 1, world.models, world.folder, folder)
    torch.multiprocessing.spawn(everything, (3, world.models, world.folder, folder), nprocs=3)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return [json.loads((folder / count / "0.json").read_text()) for count in "13"]


def test_each_image_is_encoded_once_into_the_same_store(folder, found):
    assert [one["encoded"] for one in found] == [300, 300]
    assert contents(folder / "1/store") == contents(folder / "3/store")


@pytest.mark.parametrize(
    ("key", "error"),
    [("spectrum of 2", 1e-9), ("spectrum of 40", 1e-9)]
    + [(key, 1e-4) for key in ("align", "prompt", "train by 2", "train by 7", "lora", "weights")],
)
def test_results_differ_by_float_error_alone(found, key, error):
    assert len(found[0][key]) > 2
    assert found[1][key] == pytest.approx(found[0][key], abs=error)


def test_evaluation_gives_the_same_answers_and_scores(found):
    alone, shared = (one["results"] for one in found)
    assert shared["items"] == alone["items"]
    assert shared["systems"]["full"]["metrics"] == pytest.approx(alone["systems"]["full"]["metrics"], abs=1e-4)


def test_all_ranks_end_alike_and_the_first_alone_saves_checkpoints(folder):
    assert len({(folder / "3" / f"{own}.json").read_text() for own in range(3)}) == 1
    assert {path.name[-1] for path in (folder / "3").glob("checkpoint-*")} == {"0"}


def test_a_process_without_a_gpu_of_its_own_is_refused():
    with simulated("cuda"), pytest.raises(BridgeError, match="runtime.processes to 1 or less"):
        take_over_process(ranks=Ranks(2, 3, 2))
