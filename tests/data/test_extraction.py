import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from tests.faults import contents, killed_during_write
from tests.tiny import BF16, FP32, picture


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(300):
        picture(number, size=(10 + number % 30, 20)).save(folder / f"{number}.png")
    return {file_digest(path): path for path in folder.iterdir()}


@pytest.fixture
def run(models, tmp_path):
    def run(images, name="store", pool="pool", spec=None, runtime=FP32, patches=True):
        return extract(
            images, spec or models.encoder("naflex"), runtime, tmp_path / name, tmp_path / pool, patches=patches
        )

    return run


def test_pandas_opens_the_store_and_each_row_is_its_own_image(run, images, models, tmp_path):
    run(images)
    table, store = pd.read_parquet(tmp_path / "store"), FeatureStore(tmp_path / "store")
    assert sorted(table.hash) == sorted(images)
    assert store.spec == models.encoder("naflex")
    rows = table.iloc[::37]
    for row, alone in zip(
        rows.itertuples(), VisionEncoder(store.spec, FP32).encode(images[h] for h in rows.hash), strict=True
    ):
        patches = np.frombuffer(row.patches, "<f2").reshape(row.grid_rows, row.grid_columns, -1)
        np.testing.assert_allclose(patches, alone.patches, atol=5e-3)
        assert np.array_equal(store[row.hash].patches, patches)
        assert store.grid(row.hash) == patches.shape[:2]
    assert np.array_equal(store.pooled(list(rows.hash[::-1])), np.stack(rows.pooled[::-1]))


@pytest.mark.parametrize(("runtime", "patches"), [(FP32, True), (BF16, True), (FP32, False)])
def test_only_new_images_are_encoded_and_the_bytes_are_a_fresh_runs(run, images, tmp_path, runtime, patches):
    options = {"runtime": runtime, "patches": patches}
    assert run(dict(list(images.items())[10:]), "fewer", **options) == 290
    assert run(images, "more", **options) == 10
    assert run(images, "fresh", "another pool", **options) == 300
    assert contents(tmp_path / "more") == contents(tmp_path / "fresh")


def test_other_settings_or_models_are_never_served_from_the_pool(run, world):
    assert run(world.paths) == 48
    assert run(world.paths, "layer", spec=replace(world.spec, layer=1)) == 48
    assert run(world.paths, "model", spec=world.models.encoder()) == 48
    assert run(world.paths, "precision", runtime=BF16) == 48


def test_a_damaged_shard_is_encoded_again(run, world, tmp_path):
    run(world.paths, "first")
    expected, shard = contents(tmp_path / "first"), max((tmp_path / "pool").rglob("*.parquet"))
    content = bytearray(shard.read_bytes())
    content[1500] ^= 1
    shard.write_bytes(content)
    assert run(world.paths) > 0
    assert contents(tmp_path / "store") == expected


@pytest.mark.parametrize("damage", ["shard", "index"])
def test_a_damaged_store_gives_no_features(run, world, tmp_path, damage):
    run(world.paths)
    if damage == "shard":
        content = (path := max((tmp_path / "store").glob("part-*"))).read_bytes()
        path.write_bytes(content[:500] + bytes(100) + content[600:])
    else:
        pd.read_parquet(path := tmp_path / "store/_index.parquet")[::-1].to_parquet(path)
    with pytest.raises(BridgeError, match=f"{path.name} is .*damaged"):
        FeatureStore(tmp_path / "store").pooled(list(world.paths))


def test_an_image_edited_since_it_was_hashed_is_refused(run, tmp_path):
    picture(0).save(path := tmp_path / "a.png")
    images = {file_digest(path): path}
    picture(1).save(path)
    with pytest.raises(BridgeError, match="a.png has changed"):
        run(images)


def test_a_disk_that_is_too_small_is_refused_first(run, images, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**6, 10**6, 1000))
    with pytest.raises(BridgeError, match="Make room"):
        run(images)
    assert not contents(tmp_path / "store")


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_run_that_dies_while_saving_resumes(run, images, models, tmp_path, fault):
    arguments = (images, models.encoder("naflex"), FP32, tmp_path / "died", tmp_path / "pool")
    killed_during_write(3, fault, extract, *arguments, patches=True)
    assert 0 < run(images, "resumed") < 300
    run(images, "unbroken", "another pool")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")


def test_two_runs_can_share_the_pool(run, images, models, tmp_path):
    run(images, "alone", "another pool")
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda name: run(images, name), ["one", "two"]))
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "alone")
    assert run(images) == 0
