"""A stage that reads what it does not declare leaves a stale result that looks fresh."""

import dataclasses
import importlib
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from bridgelib.pipeline import paths
from bridgelib.pipeline.declaration import declarations, read_params
from bridgelib.pipeline.presets import Preset
from tests.pipeline.imports import ROOT, closure, imported_by

STAGES = declarations()
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)


def covered(path, declared):
    return any(path.is_relative_to(entry) for entry in declared)


def schema(stage):
    return importlib.import_module(f"stages.{stage.name}").Settings


@each_stage
def test_imports_are_declared(stage):
    assert [path for path in closure(f"stages.{stage.name}") if not covered(path, stage.deps)] == []


@each_stage
def test_params_are_declared(stage):
    assert {field.name for field in dataclasses.fields(schema(stage))} == set(stage.sections)
    assert "runtime.processes" not in stage.params


@each_stage
def test_files_are_declared(stage):
    scripts = [path for path in closure(f"stages.{stage.name}") if path.parent == Path("stages")]
    used = {
        getattr(paths, name) for path in scripts for name in re.findall(r"paths\.([A-Z_]+)", (ROOT / path).read_text())
    }
    # Images are reached through links, but named and checked by their hashes in a corpus.
    used -= {paths.CAPTION_IMAGES, paths.CLASS_IMAGES}
    declared = [*stage.outs, *stage.deps, *(dep.parent for dep in stage.deps if dep.name == "images.parquet")]
    assert [path for path in used if path not in declared] == []
    assert paths.MACHINES / f"{stage.name}.json" in stage.outs or stage.name == "track"


def test_packages_hold_no_code_that_a_stage_would_run_undeclared():
    for package in (ROOT / "bridgelib").glob("*/**/__init__.py"):
        assert re.fullmatch(r'""".*"""\n', package.read_text())
    assert Path("bridgelib/__init__.py") not in {path for name in STAGES for path in closure(f"stages.{name}")}


def test_the_adapter_is_no_input_of_extraction_or_training():
    users = {
        name
        for name, stage in STAGES.items()
        if "adapter" in stage.params or any("adapter" in dep.parts for dep in stage.deps)
    }
    assert users == {"fit_adapter", "evaluate_adapter", "report", "track"}


def test_the_library_knows_nothing_of_the_pipeline_and_loads_no_pickle():
    for path in (ROOT / "bridgelib").rglob("*.py"):
        assert not {module.partition(".")[0] for module in imported_by(path)} & {
            "dvc",
            "hydra",
            "omegaconf",
            "stages",
            "pickle",
        }
        assert "torch.load" not in path.read_text()


@each_stage
def test_the_dataclasses_have_the_keys_of_params_yaml(stage):
    for key, kind in typing.get_type_hints(schema(stage)).items():
        if dataclasses.is_dataclass(kind):
            assert OmegaConf.to_container(OmegaConf.structured(kind)).keys() == read_params()[key].keys()


def test_every_param_has_a_comment():
    lines = (ROOT / "params.yaml").read_text().splitlines()
    assert [line for line in lines if re.match(r" *\w+: \S", line) and " # " not in line] == []


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*/*.yaml")), ids=lambda path: path.stem)
def test_every_preset_names_a_hub_model(path):
    assert re.fullmatch(r"[\w-]+/[\w.-]+", Preset.named(path.parent.name, path.stem).id)


def test_stages_that_need_no_model_import_none():
    light = [
        "prepare_captions",
        "prepare_classes",
        "pin_encoder",
        "vision_statistics",
        "fit_adapter",
        "report",
        "track",
    ]
    modules = ", ".join(f"stages.{name}" for name in light)
    script = f"import sys, bridgelib.cli, {modules}; print({{'torch', 'transformers'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
