"""Markovian and non-Markovian quantum reservoir computing as Qiskit circuits.

Names load on first use, so importing the package does not import Qiskit or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qrc_circuits.backends.aer import DensityMatrixBackend as DensityMatrixBackend
    from qrc_circuits.backends.exact import ExactBackend as ExactBackend
    from qrc_circuits.backends.export import step_circuit as step_circuit
    from qrc_circuits.backends.fused import FusedBackend as FusedBackend
    from qrc_circuits.backends.runtime import RuntimeBackend as RuntimeBackend
    from qrc_circuits.backends.tensor_network import TensorNetworkBackend as TensorNetworkBackend
    from qrc_circuits.experiments.sweep import run_sweep as run_sweep
    from qrc_circuits.forecasting.forecaster import ReservoirForecaster as ReservoirForecaster
    from qrc_circuits.hardware.planning import plan as plan
    from qrc_circuits.hardware.running import collect as collect
    from qrc_circuits.hardware.running import submit as submit
    from qrc_circuits.learning.classifier import ReservoirClassifier as ReservoirClassifier
    from qrc_circuits.learning.estimators import QuantumReservoir as QuantumReservoir
    from qrc_circuits.learning.estimators import ReservoirRegressor as ReservoirRegressor
    from qrc_circuits.learning.readout import RidgeReadout as RidgeReadout
    from qrc_circuits.physics.evolve import Evolve as Evolve
    from qrc_circuits.physics.ising import ising_model as ising_model
    from qrc_circuits.physics.ising import random_couplings as random_couplings
    from qrc_circuits.physics.memory import AncillaMemory as AncillaMemory
    from qrc_circuits.physics.memory import Memory as Memory
    from qrc_circuits.physics.memory import ResidualMemory as ResidualMemory
    from qrc_circuits.physics.model import ReservoirModel as ReservoirModel
    from qrc_circuits.physics.model import circuit_model as circuit_model
    from qrc_circuits.physics.model_files import load_model as load_model
    from qrc_circuits.physics.model_files import save_model as save_model
    from qrc_circuits.physics.observables import pauli_observables as pauli_observables
    from qrc_circuits.physics.stage import Stage as Stage
    from qrc_circuits.physics.stage import register_stage as register_stage
    from qrc_circuits.physics.stages import Channel as Channel
    from qrc_circuits.physics.stages import Gates as Gates
    from qrc_circuits.physics.stages import Measure as Measure
    from qrc_circuits.physics.stages import Mix as Mix
    from qrc_circuits.physics.stages import PartialSwap as PartialSwap
    from qrc_circuits.physics.stages import Read as Read
    from qrc_circuits.physics.stages import Write as Write
    from qrc_circuits.physics.stages import WriteState as WriteState
    from qrc_circuits.series.datasets import lorenz as lorenz
    from qrc_circuits.series.datasets import mackey_glass as mackey_glass
    from qrc_circuits.series.datasets import santa_fe as santa_fe
    from qrc_circuits.series.reading import read_series as read_series
    from qrc_circuits.series.reading import read_table as read_table
    from qrc_circuits.tailoring.any_model import tailor as tailor

_HOMES = {
    "AncillaMemory": "physics.memory",
    "Channel": "physics.stages",
    "DensityMatrixBackend": "backends.aer",
    "Evolve": "physics.evolve",
    "ExactBackend": "backends.exact",
    "FusedBackend": "backends.fused",
    "Gates": "physics.stages",
    "Measure": "physics.stages",
    "Memory": "physics.memory",
    "Mix": "physics.stages",
    "PartialSwap": "physics.stages",
    "QuantumReservoir": "learning.estimators",
    "Read": "physics.stages",
    "ReservoirClassifier": "learning.classifier",
    "ReservoirForecaster": "forecasting.forecaster",
    "ReservoirModel": "physics.model",
    "ReservoirRegressor": "learning.estimators",
    "ResidualMemory": "physics.memory",
    "RidgeReadout": "learning.readout",
    "RuntimeBackend": "backends.runtime",
    "collect": "hardware.running",
    "Stage": "physics.stage",
    "TensorNetworkBackend": "backends.tensor_network",
    "Write": "physics.stages",
    "WriteState": "physics.stages",
    "circuit_model": "physics.model",
    "ising_model": "physics.ising",
    "load_model": "physics.model_files",
    "lorenz": "series.datasets",
    "mackey_glass": "series.datasets",
    "pauli_observables": "physics.observables",
    "plan": "hardware.planning",
    "random_couplings": "physics.ising",
    "read_series": "series.reading",
    "read_table": "series.reading",
    "register_stage": "physics.stage",
    "run_sweep": "experiments.sweep",
    "santa_fe": "series.datasets",
    "save_model": "physics.model_files",
    "step_circuit": "backends.export",
    "submit": "hardware.running",
    "tailor": "tailoring.any_model",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
