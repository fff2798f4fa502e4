"""What makes a stage run again, and what does not. These need the first stage alone, and no model."""

import os
import stat

import pytest

from bridgelib.core.files import Files
from bridgelib.pipeline.declaration import declarations
from tests.data.files import images, lines, tar, write
from tests.pipeline.project import Project

TABLE = lines(["image,caption", *(f"{n}.png,x" for n in range(8))])


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "mine", images("set/images", count=7) | images("pets/cat", "pets/dog") | {"set/t.csv": TABLE})
    project = Project.copy_of_this_one(tmp_path / "project")
    project.set(data={"captions": str(tmp_path / "mine/set/t.csv"), "classes": "../mine/pets", "on_error": "skip"})
    return project


def changes(project):
    """A function that returns the names of the digests that have changed since it was last called."""

    def digests():
        project.run("python", "-m", "bridgelib", "stage", "watch")
        return {path.stem: path.read_bytes() for path in (project.folder / "data/watched").rglob("*.json")}

    def changed():
        before, seen[0] = seen[0], digests()
        return {name for name in before if before[name] != seen[0][name]}

    seen = [digests()]
    return changed


def test_any_change_to_what_a_reader_reads_is_seen_by_its_task_alone(project, tmp_path):
    mine, changed = tmp_path / "mine", changes(project)
    write(mine, {"set/images/7.png": None})
    assert changed() == {"captions"}, "a missing image is supplied"
    write(mine, {"set/val.txt": "0.png\n1.png\n"})
    assert changed() == {"captions"}, "a split list is added"
    (mine / "set/images/3.png").unlink()
    assert changed() == {"captions"}, "an image is deleted"
    (mine / "pets/bird").symlink_to(write(tmp_path / "birds", images("")))
    assert changed() == {"classes"}, "a class is linked"
    write(tmp_path / "birds", {"new.png": None})
    assert changed() == {"classes"}, "the linked class gets an image"
    write(mine, {"set/notes.md": "x", "set/images/unused.png": None, "pets/cat/.DS_Store": "", "pets/README.md": ""})
    (mine / "pets/cat/0.png").touch()
    assert changed() == set()


def test_a_result_is_remembered_until_a_file_changes_even_in_secret(tmp_path):
    path = write(tmp_path, {"a/x.png": b"one"}) / "a/x.png"
    (files := Files()).under(tmp_path)
    first, times = files.content_hash(path), path.stat()
    assert Files(files.seen).unchanged()
    path.write_bytes(b"two")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert not Files(files.seen).unchanged()
    assert Files(files.seen).content_hash(path) != first


def test_code_is_watched_by_what_imports_it_and_comments_are_not(project):
    changed = changes(project)
    for path in (project.folder / "bridgelib/core").glob("*.py"):
        path.write_text(path.read_text().replace('"""', '"""Reworded. ', 1) + "\n# A comment\n")
    project.edit("conf/lm/jais3-0.9b.yaml", "0.3", "0.4")
    project.edit("bridgelib/core/errors.py", "expected one of", "it must be one of")
    assert changed() == set()
    project.edit("bridgelib/adapter/ridge.py", "_ANCHOR_RIDGE = 0.1", "_ANCHOR_RIDGE = 0.2")
    assert changed() == {"fit_adapter", "evaluate_adapter"}
    project.edit("bridgelib/captioning/training/loop.py", "0.1, 1.0", "0.2, 1.0")
    assert changed() == {"align", "train", "lora"}
    project.edit("bridgelib/report/templates/page.html", "<h2>Data", "<h2>The data")
    assert changed() == {"report"}
    project.edit("conf/lm/smollm2-135m.yaml", "revision: 9", "revision: 0")
    assert changed() == {"lm"}


def pretend_installed(project, package, version):
    write(project.folder, {f"{package}-{version}.dist-info/METADATA": f"Name: {package}\nVersion: {version}\n"})


def test_a_new_package_runs_the_stages_whose_numbers_it_decides(project):
    changed = changes(project)
    pretend_installed(project, "matplotlib", "99")
    assert changed() == {"report"}
    pretend_installed(project, "torch", "99")
    found = changed()
    assert {"extract_captions", "train", "anchors"} <= found
    assert not {"prepare_captions", "prepare_classes", "pin_encoder"} & found


def test_images_are_encoded_again_for_the_encodings_code_and_packages_alone(project):
    def key():
        return project.run("python", "-c", "from bridgelib.pipeline.code import encoding_key; print(encoding_key())")

    first = key()
    for name in ("core/formats", "core/distributed", "data/corpus", "pipeline/stage", "backbones/encoder/text"):
        project.edit(f"bridgelib/{name}.py", "\n\nfrom ", "\n\nEDITED = 1\nfrom ")
    pretend_installed(project, "scipy", "99")
    assert key() == first
    project.edit("bridgelib/backbones/encoder/patches.py", "MARGIN = 3", "MARGIN = 4")
    assert (second := key()) != first
    pretend_installed(project, "transformers", "99")
    assert key() != second


def test_a_model_folder_is_watched(project, tmp_path):
    project.set(encoder=str(write(tmp_path / "model", {"config.json": "{}", "model.safetensors": "a"})))
    changed = changes(project)
    write(tmp_path / "model", {"README.md": "x"})
    assert changed() == set()
    write(tmp_path / "model", {"model.safetensors": "b"})
    assert changed() == {"encoder"}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"comparison": {"baselines": ["gdaa"]}}, "comparison.baselines"),
        ({"decode": {"beams": "many"}}, "decode.beams"),
        ({"adapter": {"shotz": 1}}, "adapter.shotz"),
        ({"init": "portl"}, "init is"),
        ({"sead": 1}, "the key sead"),
        ({"data": {"classes": "nowhere"}}, 'data.classes is "nowhere"'),
        ({"data": {"classes": "data/demo/digits"}}, "which DVC deletes"),
    ],
)
def test_a_bad_setting_stops_the_first_stage(project, setting, cause):
    write(project.folder / "data/demo/digits", images("a", "b"))
    project.set(**setting)
    assert cause in project.run("python", "-m", "bridgelib", "stage", "watch", fails=True)


def test_no_command_changes_anything_of_the_users(project, tmp_path):
    def state():
        found = {path: path.lstat() for path in (tmp_path / "mine").rglob("*")}
        return {path: (one.st_mode, one.st_nlink, one.st_ino, one.st_ctime_ns) for path, one in found.items()}

    (tmp_path / "mine/pets/cat/0.png").chmod(stat.S_IRUSR)
    before = state()
    project.run("dvc", "repro", "prepare_classes")
    project.commit()
    assert [path for path in project.folder.rglob("*") if path.is_symlink()] == []
    for command in (
        "dvc unprotect data/watched data/corpus/classes",
        "dvc checkout --force --allow-missing",
        "dvc remove --outs prepare_classes watch",
        "git reset --hard",
        "git clean -fdx",
    ):
        project.run(*command.split())
    assert state() == before


def test_a_dry_run_works_before_anything_is_made(project):
    project.commit()
    assert project.stages_run("exp", "run", "--dry", "--force", "-S", "seed=1") == list(declarations())[1:]


def test_images_inside_an_archive_are_unpacked_by_prepare_alone(project, tmp_path):
    write(
        tmp_path,
        {"s.tar": tar({f"{n}.{kind}": None if kind == "png" else "x" for n in range(4) for kind in ("png", "txt")})},
    )
    project.set(data={"captions": str(tmp_path / "s.tar")})
    changes(project)
    assert not (project.folder / "data/unpacked").exists()
    assert "inside s.tar" in project.run("dvc", "repro", "prepare_captions")
    assert len(list((project.folder / "data/unpacked/captions").iterdir())) == 4
