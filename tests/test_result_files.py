import os
import runpy
import shutil
import stat
from pathlib import Path

import pytest

from qrc_circuits.result_files import result_files
from qrc_circuits.storage import NewerFormatError, atomic_write, require_writable


def write(folder, text, name="d", suffixes=("csv", "png"), **identity):
    with result_files(folder, name, suffixes, **identity) as paths:
        for path in paths:
            with atomic_write(path) as stream:
                stream.write(text.encode())
    return paths[0].name


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.csv")}


def test_a_rerun_replaces_its_own_result(tmp_path):
    assert [write(tmp_path, text) for text in ("old", "new")] == ["d.csv", "d.csv"]
    assert contents(tmp_path) == {"d.csv": "new"}


def test_a_users_file_stays_where_it_is(tmp_path):
    (tmp_path / "d.csv").write_text("mine")
    assert [write(tmp_path, text) for text in ("old", "new")] == ["d-2.csv", "d-2.csv"]
    assert contents(tmp_path) == {"d.csv": "mine", "d-2.csv": "new"}


def test_an_edited_result_is_the_users(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "d.csv").write_text("old, with my notes")
    write(tmp_path, "new", settings="other")
    assert contents(tmp_path) == {"d.csv": "old, with my notes", "d-2.csv": "new"}


def test_each_subject_keeps_its_name(tmp_path):
    for number, subject in enumerate("abba"):
        write(tmp_path, f"{subject}{number}", subject=subject)
    assert contents(tmp_path) == {"d.csv": "a3", "d-2.csv": "b2"}


def test_results_of_other_settings_move_to_earlier(tmp_path):
    for number, settings in enumerate("abab"):
        write(tmp_path, str(number), settings=settings)
    earlier = {"earlier/d-a.csv": "0", "earlier/d-b.csv": "1", "earlier/d-a-2.csv": "2"}
    assert contents(tmp_path) == earlier | {"d.csv": "3"}


def test_the_record_that_a_release_wrote_still_says_which_files_are_results(tmp_path):
    stored = Path(__file__).parent / "experiments" / "stored"
    shutil.copytree(stored / "results-v1", tmp_path, dirs_exist_ok=True)
    write_results = runpy.run_path(str(stored / "make_rows_v2.py"))["write_results"]
    assert write_results(tmp_path, "new") == ["study.json", "study.csv", "sales.csv"]
    assert contents(tmp_path) == {"study.csv": "new", "sales.csv": "new"}


def test_a_file_without_a_record_is_the_users_unless_it_is_claimed(tmp_path):
    (tmp_path / "d.csv").write_text("task,seed,realization,capacity,key,error\n")
    assert write(tmp_path, "new") == "d-2.csv"
    assert write(tmp_path, "new", claim=True) == "d.csv"
    assert next(tmp_path.glob("earlier/*.csv")).read_text().startswith("task")


def test_a_damaged_record_loses_nothing_and_a_newer_one_is_refused(tmp_path):
    write(tmp_path, "old")
    (tmp_path / ".qrc-results").write_text("[1")
    write(tmp_path, "new")
    assert contents(tmp_path) == {"d.csv": "old", "d-2.csv": "new"}
    (tmp_path / ".qrc-results").write_text('{"version": 9, "files": {}}')
    with pytest.raises(NewerFormatError):
        write(tmp_path, "newer")


def test_writing_again_keeps_the_mode_and_a_link(tmp_path):
    (tmp_path / "d.csv").symlink_to(tmp_path / "elsewhere")
    write(tmp_path, "old")
    (tmp_path / "elsewhere").chmod(0o600)
    write(tmp_path, "new")
    assert (tmp_path / "d.csv").is_symlink()
    assert (tmp_path / "elsewhere").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "elsewhere").stat().st_mode) == 0o600


def test_a_place_is_checked_without_making_it(tmp_path):
    require_writable(tmp_path / "new" / "deeper")
    assert os.listdir(tmp_path) == []
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write to the folder"):
        require_writable(tmp_path / "file" / "out")
