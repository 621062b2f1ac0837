"""Models in files: our JSON, or a step circuit as QPY or OpenQASM 3."""

import json
import os
import re
from pathlib import Path

from qrc_circuits.checks import one_of
from qrc_circuits.physics.model import ReservoirModel, check_model, circuit_model
from qrc_circuits.storage import reading, require_replaceable, write_json

MAX_FILE_BYTES = 200_000_000

_OPENING = re.compile(rb'{\s*("version": \d+,\s*)?("drift": \[\s*\[|"n_qubits": \d+,\s*"stages")')


def save_model(model: ReservoirModel, path: str | os.PathLike[str]) -> None:
    """Write ``model`` as JSON, which ``load_model`` and ``--model`` read.

    It replaces an earlier model, and no other file.
    """
    check_model(model)
    one_of("The ending of a model's file", Path(path).suffix.lower(), [".json"])
    require_replaceable(path, "a model", lambda start: bool(_OPENING.match(start)))
    data = {"version": 1} | model.to_dict(whole=True)
    ReservoirModel.from_dict(data)  # which refuses a stage that could not be loaded
    write_json(path, data)


def load_model(path: str | os.PathLike[str]) -> ReservoirModel:
    """Read a model from a ``.json`` file, or its step circuit from ``.qpy`` or ``.qasm``.

    In OpenQASM 3, the ``input`` variables are the input channels.
    """
    path = Path(path)
    one_of(f"The ending of {path}", path.suffix.lower(), _READERS)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over {MAX_FILE_BYTES / 1e6:g} MB, the limit for a model.")
    remedy = "qrc.save_model, qiskit.qpy.dump and qiskit.qasm3.dump write files that load."
    with reading(path, remedy, expected="a model"):
        return _READERS[path.suffix.lower()](path)


def _from_json(path: Path) -> ReservoirModel:
    return ReservoirModel.from_dict(json.loads(path.read_bytes()))


def _from_qpy(path: Path) -> ReservoirModel:
    from qiskit import qpy

    with path.open("rb") as stream:
        circuits = qpy.load(stream)
    if len(circuits) != 1:
        raise ValueError(f"it has {len(circuits)} circuits, and a step is one")
    return circuit_model(circuits[0])


def _from_qasm(path: Path) -> ReservoirModel:
    from qrc_circuits.physics.qasm import read_qasm

    return circuit_model(read_qasm(path.read_text(encoding="utf-8-sig")))


_READERS = {".json": _from_json, ".qpy": _from_qpy, ".qasm": _from_qasm, ".qasm3": _from_qasm}
