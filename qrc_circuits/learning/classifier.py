"""Labelling whole sequences."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from qrc_circuits.checks import Floats, finite_array, one_of, require_memory
from qrc_circuits.execution import StateLike, state_bytes
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.estimators import ScalingEstimator
from qrc_circuits.learning.readout import RidgeLabels
from qrc_circuits.learning.spending import check_runs
from qrc_circuits.storage import digest

POOLINGS = ("both", "mean", "last")
_BATCH_ENTRIES = 2**22  # numbers in the features, and in the states, of one batch


def _readout_has(method: str) -> Callable[[Any], bool]:
    return lambda classifier: classifier.readout is None or hasattr(classifier.readout, method)


@dataclass(kw_only=True, eq=False, repr=False)
class ReservoirClassifier(ClassifierMixin, ScalingEstimator):  # type: ignore[misc]
    """Give each sequence one label. Every sequence drives the reservoirs from |0…0⟩.

    ``X`` is a list of sequences of any lengths, each of shape (time,) or (time, channel), or an
    array of shape (sequence, time) or (sequence, time, channel). They are run in batches, and only
    one row of features is kept for each. DataFrames must all have the same columns, in the same
    order, when fitting and afterwards.

    It also takes the parameters of ``ReservoirSettings`` and ``ReservoirEstimator``.

    Parameters
    ----------
    pooling
        What that row is: the features' ``"mean"`` over time, their ``"last"`` value, or ``"both"``.
    readout
        Any scikit-learn classifier. The default is a ridge classifier on standardised features,
        its strength chosen by leaving out one sequence at a time.
    scale
        Map each channel's training range to [0, 1].

    Examples
    --------
    >>> sequences = [[0, 1, 2], [2, 1], [0, 1], [2, 1, 0, 0], [1, 2], [1, 0]]
    >>> labels = ["up", "down"] * 3
    >>> classifier = ReservoirClassifier(n_reservoirs=1, backend="exact", random_state=0)
    >>> classifier.fit(sequences, labels).classes_.tolist()
    ['down', 'up']
    """

    pooling: str = "both"
    readout: Any = None

    _default_readout = RidgeLabels

    def fit(self, X: Iterable[ArrayLike], y: ArrayLike) -> Self:
        """Run the reservoirs on each sequence, and fit the readout to the labels ``y``."""
        one_of("pooling", self.pooling, POOLINGS)
        sequences, labels = self._sequences(X, fitting=True), column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(labels) != len(sequences):
            raise ValueError(
                f"There are {len(sequences):,} sequence(s) and {len(labels):,} label(s); give one "
                "label for each sequence."
            )
        if len(np.unique(labels)) < 2:
            raise ValueError("y has only one class; give sequences of at least two.")
        rng = self._rng()
        self._fit_reservoirs(np.vstack(sequences), rng)
        self._fit_readout(self._pooled(sequences), labels, rng)
        self.classes_ = self.readout_.classes_
        return self

    def predict(self, X: Iterable[ArrayLike]) -> NDArray[Any]:
        """The label of each sequence."""
        features = self.features(X)
        return np.asarray(self.readout_.predict(features))

    @available_if(_readout_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Iterable[ArrayLike]) -> Floats:
        """The chances (sequence, class), in the order of ``classes_``.

        The default readout calibrates them on training sequences that it leaves out in turn.
        """
        features = self.features(X)
        return np.asarray(self.readout_.predict_proba(features))

    @available_if(_readout_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Iterable[ArrayLike]) -> Floats:
        """The scores (sequence, class). Two classes have one, which is positive for the second."""
        features = self.features(X)
        return np.asarray(self.readout_.decision_function(features))

    def features(self, X: Iterable[ArrayLike]) -> Floats:
        """What the readout sees, of shape (sequence, feature). Means stand before last values."""
        check_is_fitted(self, "readout_")
        return self._pooled(self._sequences(X, fitting=False))

    def _sequences(self, X: Any, *, fitting: bool) -> list[Floats]:
        """Each sequence as (time, channel), with the channels of the first that was fitted."""
        if not isinstance(X, Iterable):
            raise ValueError(f"X must be a list of sequences; got {X!r}.")
        steps = list(getattr(X, "columns", ()))
        if fitting:
            self.step_names_: list[object] = steps
        if steps:  # A row is a sequence, which may be of another length later.
            if any(new != old for new, old in zip(steps, self.step_names_, strict=False)):
                raise ValueError(
                    f"X's columns are time steps, and must start as in the fit, {self.step_names_}"
                    f", in the same order; got {steps}."
                )
            X = np.asarray(X)
        takes_states = self._state_model(fitting=fitting)
        n_channels, names = (0, []) if fitting else (self.n_channels_, self.channel_names_)
        sequences = []
        for number, values in enumerate(X):
            own_names = list(getattr(values, "columns", names))
            names = names or own_names
            if own_names != names:
                raise ValueError(
                    f"Sequence {number} has the columns {own_names}, and the others have {names}. "
                    "Give every sequence the same columns, in the same order."
                )
            if takes_states:
                values = takes_states.check_inputs(values)
            sequence = finite_array(f"sequence {number}", values)
            if sequence.ndim not in (1, 2) or not sequence.size:
                raise ValueError(
                    f"Sequence {number} has shape {sequence.shape}. X must be a list of sequences, "
                    "each of shape (time,) or (time, channel) and not empty."
                )
            sequence = sequence.reshape(len(sequence), -1)
            n_channels = n_channels or sequence.shape[1]
            if sequence.shape[1] != n_channels:
                raise ValueError(
                    f"Sequence {number} has {sequence.shape[1]} channel(s), and the others have "
                    f"{n_channels}. Time must be each sequence's first axis."
                )
            sequences.append(sequence)
        if fitting:
            self.n_channels_: int = n_channels
            self.channel_names_: list[object] = names
        if not sequences:
            raise ValueError("X is empty; give at least one sequence.")
        return sequences

    def _pooled(self, sequences: Sequence[Floats]) -> Floats:
        """One row of features for each sequence."""
        scaled = [self.bank_.models[0].check_inputs(self._scaled(own)) for own in sequences]
        means, lasts = _means_and_lasts(self.bank_, scaled)
        if self.pooling == "both":
            return np.hstack([means, lasts])
        return means if self.pooling == "mean" else lasts


def _means_and_lasts(bank: ReservoirBank, sequences: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Each sequence's mean and last features, from batches of a bounded size."""
    shape = len(sequences), len(bank.feature_names)
    require_memory(64 * shape[0] * shape[1], "The sequences' features", "Use fewer reservoirs.")
    check_runs(bank.priced_runners, [(sequence, None) for sequence in sequences])
    most_rows = max(1, _BATCH_ENTRIES // shape[1])
    most_states = 8 * _BATCH_ENTRIES // state_bytes(bank.backend, bank.models)
    count = int(max(1, min(most_states, most_rows // max(map(len, sequences)))))
    sums, lasts = np.zeros(shape), np.empty(shape)
    for start in range(0, len(sequences), count):
        batch = slice(start, start + count)
        states: Sequence[Sequence[StateLike]] = [_start(bank, own) for own in sequences[batch]]
        # Only a sequence that is a batch by itself can be longer than ``most_rows``.
        for first in range(0, len(sequences[start]), most_rows):
            parts = [own[first : first + most_rows] for own in sequences[batch]]
            lengths = np.array([len(part) for part in parts])
            features, states = bank.run_each(np.vstack(parts), lengths, states)
            ends = lengths.cumsum()
            sums[batch] += np.add.reduceat(features, ends - lengths)
            lasts[batch] = features[ends - 1]
    return sums / [[len(sequence)] for sequence in sequences], lasts


def _start(bank: ReservoirBank, sequence: Floats) -> list[StateLike]:
    """|0…0⟩ for each reservoir.

    A simulator draws shot noise by the inputs so far and the number of the step. If all sequences
    counted from 0, those that begin alike would share that noise, as they never do on a device.
    """
    if not bank.capabilities.simulates or bank.capabilities.exact:
        return [None] * len(bank.models)
    state_of, steps = bank.capabilities.state_of, int(digest(sequence, 12), 16)
    return [replace(state_of(model).start(model), steps=steps) for model in bank.models]
