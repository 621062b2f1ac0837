"""One realization: the reservoirs, inputs and readout that a seed draws from the settings.

A sweep hands each realization to its task as a ``Trial``.
"""

from collections.abc import Callable
from dataclasses import asdict
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import MemoryCurve, Split, capacity, memory_curve
from qrc_circuits.analysis.states import input_signal, random_state
from qrc_circuits.analysis.washout import state_after_washout
from qrc_circuits.checks import Complexes, Floats, one_of, real_number
from qrc_circuits.execution import Progress, ReservoirState
from qrc_circuits.learning.bank import BankResult, ReservoirBank, seeded_backend
from qrc_circuits.learning.regressors import Regressor, fit_readout, seeded_readout
from qrc_circuits.learning.resolver import Settings, Setup

_LONG_WASHOUT = 200  # Trying to shorten one of fewer steps costs more than it saves.
READOUT_KEYS = ("alpha", "ridge", "readout")
TRIAL_SETTINGS = {
    **asdict(Split()),
    "alpha": 0.0,
    "ridge": None,
    "readout": None,
    "initial_state": "random",
}
"""What a realization needs beside the resolver's settings, with the defaults."""


class Trial:
    """The random reservoirs of one realization.

    Couplings, initial states, inputs, shot noise and the readout each have their own stream, which
    depends only on the seed and the realization. The points of a grid are therefore paired.

    Attributes
    ----------
    settings
        The full settings, with the task's options.
    models, backend
        The drawn reservoirs, and what runs them.
    split
        The washout, training and test lengths.
    alpha, readout
        The default readout's strength, and the unfitted regressor that replaces it, if any.
    rng
        The generator of the inputs, and of anything else that a task draws.

    Examples
    --------
    >>> from qrc_circuits.learning.resolver import resolve
    >>> changes = {"n_qubits": 2, "backend": "exact", "washout": 50, "train": 100, "test": 50}
    >>> trial = Trial(resolve("small", changes, TRIAL_SETTINGS).settings, seed=0, realization=0)
    >>> trial.features(trial.random_inputs()).shape
    (200, 15)
    """

    def __init__(self, settings: Settings, seed: int, realization: int) -> None:
        streams = np.random.SeedSequence(seed, spawn_key=(realization,)).spawn(5)
        couplings, self._states, inputs, shots, readout = streams
        self.settings = settings
        self.rng = np.random.default_rng(inputs)
        self.split = Split(settings["washout"], settings["train"], settings["test"])
        alpha = settings["alpha"]
        self.alpha = None if alpha == "auto" else real_number('alpha, if not "auto",', alpha, 0)
        self.readout = _readout(settings, np.random.default_rng(readout))
        one_of("initial_state", settings["initial_state"], ("random", "ground"))
        setup = Setup(settings)
        self.models = setup.draw_models(np.random.default_rng(couplings))
        backend = setup.make_backend(seed=int(shots.generate_state(1)[0]))
        self.backend = seeded_backend(backend, np.random.default_rng(shots))
        self._bank = ReservoirBank(self.models, setup.observables, self.backend)
        able = self._bank.capabilities
        self._holds_any_state = able.simulates and all(
            able.state_of(model) is ReservoirState for model in self.models
        )

    def bank(self) -> ReservoirBank:
        """The reservoirs on their backend."""
        return self._bank

    def initial_states(self) -> list[Complexes] | None:
        """A random pure state per reservoir, or ``None`` for |0…0⟩, where a device must start."""
        if self.settings["initial_state"] == "ground" or not self._holds_any_state:
            return None
        rng = np.random.default_rng(self._states)
        return [random_state(model.n_qubits, rng) for model in self.models]

    def random_inputs(self) -> Floats:
        """Draw an input for each step of the split: uniform in [0, 1], or a random pure state.

        The shape is (time,) for one channel. Several, or Bloch vectors, are (time, channel).
        """
        inputs = self.models[0].random_inputs(self.split.n_points, self.rng)
        return inputs[:, 0] if inputs.shape[1] == 1 else inputs

    def signal(self, inputs: Floats) -> Floats:
        """The one series that the built-in tasks make their targets from; see ``input_signal``."""
        return input_signal(self.models[0], inputs)

    def features(self, inputs: ArrayLike, progress: Progress | None = None) -> Floats:
        """Drive the reservoirs from their initial states, and return (time × feature)."""
        return self._bank.run(inputs, self.initial_states(), progress).features

    def after_washout(self, inputs: Floats) -> BankResult:
        """Like ``features``, with the last states, but quicker: the washout's rows may be zero."""
        washout, starts = self.split.washout, self.initial_states()
        self._bank.choose_circuits(inputs)
        if washout < _LONG_WASHOUT or not self._holds_any_state:
            return self._bank.run(inputs, starts)
        states = [
            state_after_washout(runner, inputs[:washout], start)
            for runner, start in zip(self._bank.runners, starts or repeat(None), strict=False)
        ]
        late = self._bank.run(inputs[washout:], states)
        rows = [(washout, 0), (0, 0)]
        return BankResult(np.pad(late.features, rows), np.pad(late.std_errors, rows), late.states)

    def capacity(self, features: ArrayLike, targets: ArrayLike) -> Floats:
        """The capacity for ``targets``, with this realization's split and readout."""
        return capacity(features, targets, self.split, alpha=self.alpha, readout=self.readout)

    def memory_curve(self, features: Floats, inputs: Floats) -> MemoryCurve:
        """The capacity for the ``signal`` at each delay up to the setting ``max_delay``."""
        longest, signal = self.settings["max_delay"], self.signal(inputs)
        return memory_curve(
            features, signal, longest, self.split, alpha=self.alpha, readout=self.readout
        )

    def fit(self, features: Floats, target: Floats) -> Callable[[Floats], Floats]:
        """Fit the readout on the training rows. It predicts a column from rows of features."""
        rows = self.split.train_rows
        return fit_readout(features[rows], target[rows, None], self.alpha, self.readout)


def _readout(settings: Settings, rng: np.random.Generator) -> Regressor | None:
    """The regressor that ``readout`` or ``ridge`` asks for, if any.

    ``ridge`` is scikit-learn's own, on raw features, so that a paper's readout can be repeated.
    """
    given = [key for key in READOUT_KEYS if settings[key] != TRIAL_SETTINGS[key]]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} each choose the readout; give only one.")
    readout: Regressor | None = settings["readout"]
    if settings["ridge"] is not None:
        from sklearn.linear_model import Ridge

        readout = Ridge(real_number("ridge", settings["ridge"], 0), solver="svd")
    return None if readout is None else seeded_readout(readout, rng)
