"""The manual's examples, run against the stored bundles."""

import re
import shutil
from pathlib import Path

import pytest

from bridgelib.core.nested import flattened
from bridgelib.pipeline.params import read_params
from tests.pipeline.project import Project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^):#]+)[)#]", text) if not (page.parent / link).exists()] == []
    keys = re.findall(r'-S "?([\w.]+)=', text) + re.findall(r"`(\w+\.[\w.]+)=", text)
    assert [key for key in keys if key not in flattened(read_params())] == []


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
