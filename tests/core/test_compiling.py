"""The compiled loops start wherever they are installed, whatever state Numba's cache is in."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

# The kernel takes seconds to compile, so a small loop under the same decorator stands in for it.
LOOP = """
from qrc_circuits.backends.kernel.compiling import compiled

@compiled
def double(values):
    for k in range(len(values)):
        values[k] *= 2
"""
USE = "import loop, numpy; x = numpy.ones(2); loop.double(x); print(*x)"


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (tmp_path / "loop.py").write_text(LOOP)
    return tmp_path / "loop.py"


def doubled(source):
    """Import the loop afresh, as a new process would, and use it twice."""
    double, values = runpy.run_path(str(source), run_name="__main__")["double"], np.ones(2)
    double(values)
    double(values)
    return list(values)


def test_a_read_only_install_and_home(source):
    # Permissions do not stop root, but a file in the place of each folder does.
    for name in ("__pycache__", "home"):
        source.with_name(name).touch()
    home = str(source.with_name("home"))
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), home)
    path = {"PYTHONPATH": os.pathsep.join([str(source.parent), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-c", USE], env=os.environ | places | path, capture_output=True, text=True
    )
    assert done.stdout == "2.0 2.0\n", done.stderr


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:100], lambda old: old[::-1]])
def test_a_damaged_cache_is_passed_over_and_then_written_anew(source, kind, damage):
    assert doubled(source) == [4, 4]
    (file,) = source.parent.glob(f"__pycache__/*.{kind}")
    size = file.stat().st_size
    file.write_bytes(damage(file.read_bytes()))
    assert doubled(source) == doubled(source) == [4, 4]
    assert file.read_bytes().startswith(b"\x80")  # a pickle again
    assert file.stat().st_size > size / 2


def test_a_disk_that_is_full(source, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert doubled(source) == [4, 4]
