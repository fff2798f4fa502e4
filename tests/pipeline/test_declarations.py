"""A stage that reads what it does not declare leaves a stale result that looks fresh."""

import ast
import dataclasses
import re
import runpy
import subprocess
import sys
import typing

import pytest
from omegaconf import OmegaConf

from bridgelib.adapter.baselines import BASELINES
from bridgelib.adapter.settings import BASELINE_NAMES
from bridgelib.pipeline import paths
from bridgelib.pipeline.code import COMPUTING, read_modules
from bridgelib.pipeline.declaration import declarations, script
from bridgelib.pipeline.params import KEYS, Params, read_params
from bridgelib.pipeline.presets import project_presets
from tests.pipeline.project import ROOT

STAGES = {name: stage for name, stage in declarations().items() if name != "watch"}
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
# A package may import those of an earlier row.
LAYERS = [
    ["core"],
    ["backbones"],
    ["data"],
    ["captioning", "adapter"],
    ["inference"],
    ["report"],
    ["pipeline"],
    ["cli"],
]


def test_the_stages_folder_holds_a_script_a_stage_and_nothing_else():
    assert {path.stem for path in (ROOT / "stages").glob("*.py")} == {"__init__", *declarations()}


@each_stage
def test_params_are_declared(stage):
    names = runpy.run_path(str(script(stage.name)))
    schema = names.get("Settings") or names["Params"]
    assert {field.name for field in dataclasses.fields(schema)} == set(stage.sections)
    assert "runtime.processes" not in stage.params


@each_stage
def test_code_and_files_are_declared(stage):
    text = script(stage.name).read_text()
    steps = [ROOT / f"{name.replace('.', '/')}.py" for name in re.findall(r"bridgelib\.pipeline\.steps\.\w+", text)]
    used = [
        getattr(paths, name)
        for name in re.findall(r"paths\.([A-Z_]+)\b", text + "".join(step.read_text() for step in steps))
    ]
    declared = [
        *stage.outs,
        *stage.deps,
        *(dep.parent for dep in stage.deps if dep.name in ("images.parquet", "digest.json")),
    ]
    assert [path for path in used if getattr(path, "corpus", path) not in declared] == []
    assert paths.WATCHED_CODE / f"{stage.name}.json" in stage.deps
    assert paths.MACHINES / f"{stage.name}.json" in stage.outs or stage.name == "track"


def test_packages_hold_no_code_that_would_run_unwatched():
    for package in (ROOT / "bridgelib").glob("*/**/__init__.py"):
        assert re.fullmatch(r'""".*"""\n', package.read_text())
    for path in [*(ROOT / "bridgelib").rglob("*.py"), *(ROOT / "stages").glob("*.py")]:
        assert not any(
            isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(ast.parse(path.read_text()))
        )


def test_every_package_that_is_imported_is_watched_or_computes_nothing():
    imported = {name for _, names in read_modules().values() for name in names if "." not in name}
    plumbing = {"dvc", "filelock", "huggingface_hub", "hydra", "mlflow", "omegaconf", "packaging", "pandas", "psutil"}
    plumbing |= {"threadpoolctl", "tqdm", "yaml"}
    in_no_stage = {"fastapi", "onnxruntime", "pydantic", "starlette", "uvicorn"}
    assert imported - sys.stdlib_module_names - COMPUTING.keys() == plumbing | in_no_stage


def test_imports_point_one_way():
    rows = {package: row for row, packages in enumerate(LAYERS) for package in packages}
    for module, (_, names) in read_modules().items():
        if module.startswith("bridgelib."):
            own, others = module.split(".")[1], {name.split(".")[1] for name in names if name.startswith("bridgelib.")}
            assert [other for other in others - {own} if rows[other] >= rows[own]] == [], module
            assert own == "pipeline" or not {"dvc", "hydra", "omegaconf", "stages"} & set(names), module
            assert "mlflow" not in names or own == "pipeline" or "export.pyfunc" in module, module


def test_nothing_loads_a_pickle():
    assert not any("pickle" in names for _, names in read_modules().values())
    assert not any("torch.load" in path.read_text() for path in (ROOT / "bridgelib").rglob("*.py"))


@pytest.mark.parametrize(
    ("bundle", "evaluation"), [(paths.CAPTIONER, "evaluate_captions"), (paths.CLASSIFIER, "evaluate_adapter")]
)
def test_a_bundle_is_finished_before_its_evaluation_starts(bundle, evaluation):
    assert bundle in STAGES[evaluation].deps


def test_the_dataclasses_have_the_keys_of_params_yaml():
    assert set(KEYS) == read_params().keys() == set(STAGES["report"].params)
    for key, kind in typing.get_type_hints(Params).items():
        if dataclasses.is_dataclass(kind):
            assert OmegaConf.to_container(OmegaConf.structured(kind)).keys() == read_params()[key].keys()
    assert tuple(BASELINES) == BASELINE_NAMES


def test_every_param_has_a_comment():
    lines = (ROOT / "params.yaml").read_text().splitlines()
    assert [line for line in lines if re.match(r" *\w+: \S", line) and " # " not in line] == []


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*/*.yaml")), ids=lambda path: path.stem)
def test_every_preset_names_a_hub_model(path):
    assert re.fullmatch(r"[\w-]+/[\w.-]+", project_presets()[path.parent.name][path.stem].id)


@pytest.mark.parametrize(
    ("stages", "heavy"),
    [
        ("watch", {"numpy", "pyarrow", "PIL", "hydra", "dvc", "mlflow"}),
        (
            "prepare_captions prepare_classes pin_encoder vision_statistics bundle_captioner fit_adapter report track",
            {"torch", "transformers"},
        ),
    ],
)
def test_stages_import_no_more_than_they_need(stages, heavy):
    script = f"import sys, bridgelib.cli, {', '.join(f'stages.{name}' for name in stages.split())}; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
