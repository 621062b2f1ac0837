"""An echo state network in the place of a realization's reservoirs, as a classical baseline."""

from typing import Any

import numpy as np

from qrc_circuits.analysis.trial import Trial
from qrc_circuits.checks import Floats, one_of, real_number, whole_number
from qrc_circuits.execution import Capabilities, Progress
from qrc_circuits.learning.bank import BankResult, ReservoirBank
from qrc_circuits.learning.resolver import BACKEND_OPTIONS, Settings, Setup

ESN_SETTINGS = {
    "esn": False,
    "esn_units": None,
    "esn_radius": 0.9,
    "esn_scaling": 0.3,
    "esn_leak": 1.0,
}
_MAX_UNITS = 5000


class NetworkTrial(Trial):
    """A realization with the reservoirs' inputs, split and readout, and a network's features.

    The network starts at rest. By default it has one unit for each feature of the reservoirs.
    """

    def __init__(self, settings: Settings, seed: int, realization: int) -> None:
        from qrc_circuits.forecasting.features import EchoStateNetwork

        super().__init__(settings, seed, realization)
        one_of("esn", settings["esn"], (True, False))
        units = settings["esn_units"]
        units = len(self._bank.feature_names) if units is None else units
        network = EchoStateNetwork(
            whole_number("esn_units", units, 1, _MAX_UNITS),
            self.models[0].n_inputs,
            int(np.random.default_rng([seed, realization]).integers(2**31)),
            radius=real_number("esn_radius", settings["esn_radius"], 0),
            scaling=real_number("esn_scaling", settings["esn_scaling"], 0),
            leak=real_number("esn_leak", settings["esn_leak"], 0, 1),
        )
        self._bank, self._holds_any_state = _NetworkBank(self._bank, network), False


class _NetworkBank(ReservoirBank):
    """Takes the inputs that ``bank`` takes, and gives the features and states of ``network``."""

    def __init__(self, bank: ReservoirBank, network: Any) -> None:
        super().__init__(bank.models, bank.observables, bank.backend)
        self.capabilities, self._network = Capabilities(), network

    def run(self, inputs: Any, states: Any = None, progress: Progress | None = None) -> BankResult:
        result: BankResult = self._network.run(self.models[0].check_inputs(inputs), states)
        return result

    def step_each(self, inputs: Floats, states: Any) -> Any:
        return self._network.step_each(inputs, states)


def trial_class(settings: Settings) -> type[Trial]:
    """The kind of trial that a point's settings ask for."""
    return NetworkTrial if settings["esn"] else Trial


def why_unused(key: str, settings: Settings) -> str | None:
    """``Setup.why_unused``, at a point that may be a network."""
    if key.startswith("esn_") and key in ESN_SETTINGS and not settings["esn"]:
        return "unless esn = true. Set that too, or leave it out."
    if key in BACKEND_OPTIONS and settings["esn"]:
        return "on an echo state network, which is classical and has no noise. Leave it out."
    return Setup(settings).why_unused(key)
