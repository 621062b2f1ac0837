import io
import sys
import tempfile

import pytest
from ibm_standin import StandIn

from qrc_circuits.backends.ibm import remote
from qrc_circuits.backends.ibm.budget import DAILY_VARIABLE
from qrc_circuits.cli.app import main


@pytest.fixture(autouse=True)
def _offline(socket_disabled, tmp_path, monkeypatch):
    """No test here can open a socket, or touch the user's budget or files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.delenv(DAILY_VARIABLE, raising=False)


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "SETTLE_SECONDS", 0.0)
    return StandIn(tmp_path / "service").install(monkeypatch)


@pytest.fixture
def qrc(monkeypatch, capsys):
    def run(line, answer=""):
        monkeypatch.setattr(sys, "argv", ["qrc", *line.split()])
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
