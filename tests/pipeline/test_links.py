import os
import shutil
from pathlib import Path

import pytest
from scmrepo.git import Git

from bridgelib.core.errors import BridgeError
from bridgelib.pipeline import links
from tests.faults import contents
from tests.pipeline.imports import ROOT
from tests.pipeline.project import Project


@pytest.fixture
def photos(tmp_path, monkeypatch):
    for name in ("project/.keep", "photos/cats/a.jpg", "photos/dogs/b.jpg"):
        (path := tmp_path / name).parent.mkdir(parents=True)
        path.write_text(name)
        os.utime(path, (0, 0))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "photos"


def walked(link):
    """What DVC hashes: it follows the link itself and linked files, but no linked folder below."""
    return sorted(name for _, _, names in os.walk(link) for name in names)


def test_a_folder_is_watched_whole_and_removing_the_link_leaves_it(photos, tmp_path):
    links.watch(link := tmp_path / "project/link", [photos])
    (photos / "new.jpg").touch()
    assert walked(link) == ["a.jpg", "b.jpg", "new.jpg"]
    links.remove(link)
    assert walked(photos) == ["a.jpg", "b.jpg", "new.jpg"]


def test_a_folder_that_holds_the_project_is_watched_a_file_at_a_time(photos, tmp_path):
    links.watch(link := tmp_path / "project/link", [photos / "cats/a.jpg"], root=tmp_path)
    assert walked(link) == ["a.jpg"]
    assert (link / "photos/cats/a.jpg").read_text() == "photos/cats/a.jpg"


def test_files_in_linked_folders_are_watched(photos, tmp_path):
    (tmp_path / "classes").mkdir()
    (tmp_path / "classes/cat").symlink_to(photos / "cats")
    links.watch(link := tmp_path / "project/link", [tmp_path / "classes"])
    assert walked(link) == ["a.jpg"]


def test_a_file_edited_while_the_stage_ran_fails_it(photos, tmp_path):
    (photos / "cats/a.jpg").write_text("edited")
    with pytest.raises(BridgeError, match="a.jpg changed while this stage ran"):
        links.watch(tmp_path / "project/link", [photos])


def test_a_relative_setting_gives_a_link_that_follows_the_project(photos, tmp_path):
    links.watch(Path(".links/images"), [photos], given="../photos")
    assert os.readlink(".links/images") == "../../photos"


def test_images_that_a_stage_made_are_only_named(photos):
    (made := Path("data/unpacked/captions")).mkdir(parents=True)
    (made / "a").touch()
    links.watch(link := Path(".links/images"), [made.absolute() / "a"], made.absolute())
    assert link.resolve().parent.name == ".links"
    assert links.folder(link) == made


STATES = {
    "nothing": lambda link, photos: links.watch(link, []),
    "file": lambda link, photos: links.watch(link, [photos / "cats/a.jpg"]),
    "folder": lambda link, photos: links.watch(link, [photos]),
    "file by file": lambda link, photos: links.watch(link, [photos / "cats/a.jpg"], root=photos.parent),
}


@pytest.mark.parametrize("now", STATES)
@pytest.mark.parametrize("committed", [*STATES, "copied without links"])
def test_dvcs_git_neither_adds_nor_changes_what_is_behind_a_link(photos, committed, now):
    project, link, before = Project(Path.cwd()), Path(".links/images"), contents(photos)
    shutil.copy(ROOT / ".gitignore", ".")
    project.run("git", "init", "--quiet")
    link.parent.mkdir()
    STATES.get(committed, lambda link, photos: link.write_text("Nothing to watch."))(link, photos)
    project.commit()
    with Git(".") as git:
        # An experiment stages its outputs, and the next one resets the workspace.
        for stage in (lambda: None, lambda: git.add([str(link)]), lambda: git.add([], update=True)):
            STATES[now](link, photos)
            stage()
            assert ".jpg" not in project.run("git", "ls-files")
            git.reset(hard=True)
            assert contents(photos) == before
