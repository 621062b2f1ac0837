"""Models in files: our JSON, or a step circuit as QPY or OpenQASM 3."""

import json
import os
import re
from pathlib import Path

from qrc_circuits.checks import one_of
from qrc_circuits.physics.model import ReservoirModel, check_model, circuit_model
from qrc_circuits.storage import NewerFormatError, write_json

MAX_FILE_BYTES = 200_000_000


def save_model(model: ReservoirModel, path: str | os.PathLike[str]) -> None:
    """Write ``model`` as JSON, which ``load_model`` and ``--model`` read."""
    check_model(model)
    one_of("The ending of a model's file", Path(path).suffix.lower(), [".json"])
    write_json(path, {"version": 1} | model.to_dict())


def load_model(path: str | os.PathLike[str]) -> ReservoirModel:
    """Read a model from a ``.json`` file, or its step circuit from ``.qpy`` or ``.qasm``.

    In OpenQASM 3, the ``input`` variables are the input channels, in the order of their names,
    in which ``x2`` comes before ``x10``.
    """
    path = Path(path)
    one_of(f"The ending of {path}", path.suffix.lower(), _READERS)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over {MAX_FILE_BYTES / 1e6:g} MB, the limit for a model.")
    try:
        return _READERS[path.suffix.lower()](path)
    except (OSError, NewerFormatError):
        raise
    except Exception as error:  # Each parser has errors of its own, some without a message.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(
            f"{path} does not hold a model ({cause or 'it cannot be parsed'}). Write it with "
            "qrc.save_model or qiskit.qpy.dump. In OpenQASM 3, angles may use only +, -, * and /."
        ) from None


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
    from qiskit import qasm3
    from qiskit.circuit import ParameterVector

    circuit = qasm3.loads(path.read_text(encoding="utf-8-sig"))
    # A vector's elements come back as plain names, which Qiskit would sort as x1, x10, x2.
    names = sorted(
        circuit.parameters, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(9), p.name)
    )
    channels = ParameterVector("channel of the file", len(names))
    return circuit_model(circuit.assign_parameters(dict(zip(names, channels, strict=True))))


_READERS = {".json": _from_json, ".qpy": _from_qpy, ".qasm": _from_qasm, ".qasm3": _from_qasm}
