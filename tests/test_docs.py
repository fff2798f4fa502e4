"""The manual's examples, run against the stored bundles."""

import re
import shutil
from pathlib import Path

import pytest

from bridgelib import BridgeError, Captioner
from bridgelib.captioning.connectors import kinds
from bridgelib.captioning.connectors.start import start_connector
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.preflight import planned_connector
from bridgelib.captioning.settings import (
    AlignSettings,
    ConnectorSettings,
    DecodeSettings,
    PromptSettings,
    StatisticsSettings,
    TrainSettings,
)
from bridgelib.captioning.statistics.language import language_spectrum
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.captioning.training.alignment import align
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.core.nested import flattened
from bridgelib.data.readers import tables
from bridgelib.pipeline.params import read_params
from tests.data.files import images, read, write
from tests.pipeline.project import Project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^):#]+)[)#]", text) if not (page.parent / link).exists()] == []
    keys = re.findall(r'-S "?([\w.]+)=', text) + re.findall(r"`(\w+\.[\w.]+)=", text)
    assert [key for key in keys if key not in flattened(read_params())] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text())
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_examples_of_use_run(tmp_path):
    stored, project = ROOT / "tests/stored/1", Project(tmp_path)
    shutil.copytree(stored, tmp_path / "data/models")
    shutil.copytree(stored / "features", tmp_path / "data/features/captions")
    (tmp_path / "photos").mkdir()
    shutil.copy(stored / "scene.png", tmp_path / "photos/a.png")
    text = (ROOT / "docs/using.md").read_text() + (ROOT / "docs/formats.md").read_text()
    commands, scripts = ("".join(re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)) for kind in ("sh", "python"))
    assert '{"image": "photos/a.png", "caption": "' in project.run("bash", "-ec", commands)
    assert "score" in project.run("python", "-c", scripts)


def example(name):
    """What the page on extending defines under that name."""
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)), names)
    return names[name]


def test_the_example_connector_trains_is_scored_and_answers_from_a_bundle(world, tmp_path, monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "pooled", example("PooledConnector"))
    lm, settings = world.models.lm(), ConnectorSettings(kind="pooled")
    vision = vision_spectrum(world.store, list(world.paths), 2, StatisticsSettings())
    with pytest.raises(BridgeError, match="Set init=random"):
        planned_connector("portal", settings, world.spec, lm.description)
    connector = start_connector("random", vision, language_spectrum(lm, 8), settings, 0)
    assert align(connector, lm, world.store, world.corpus.texts_of("train"), AlignSettings(1))
    model = CaptionModel.start(connector, lm, PromptSettings())
    train_captioner(CaptionSet(model, world.store, world.corpus.texts_of("train")), None, TrainSettings(epochs=1))
    results = evaluate_captioner(model, world.corpus, world.store, DecodeSettings(), "full")
    assert {len(grid) for grid in results["token_words"].values()} == {1}
    Captioner.write(tmp_path, model, DecodeSettings(), low=False)
    item = results["items"][0]
    assert Captioner.load(tmp_path, precision="fp32").caption(world.paths[item["image"]]) == [item["answer"]]


def test_the_example_reader_reads(tmp_path, monkeypatch):
    monkeypatch.setitem(tables.READERS, (".toml",), ("TOML", example("toml_rows")))
    text = "".join(f'[[photo]]\nfile = "{n}.png"\ntext = "Photo {n}"\n' for n in range(4))
    prepared = read("captions", write(tmp_path, images("pics", count=4) | {"t.toml": text}), "t.toml")
    assert sorted(row.text for row in prepared.corpus.texts) == [f"Photo {n}" for n in range(4)]
