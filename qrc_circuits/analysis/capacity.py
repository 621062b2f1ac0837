"""How well a linear readout of the features recovers a target. Any reservoir's features will do."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from qrc_circuits.analysis.targets import narma, one_series
from qrc_circuits.checks import Floats, finite_array, real_number, whole_number
from qrc_circuits.learning.regressors import Regressor, fit_readout

MAX_POINTS = 10_000_000


@dataclass(frozen=True)
class Split:
    """Three consecutive stretches of a run. The default is the paper's.

    Parameters
    ----------
    washout
        Steps that are dropped, so that the initial state is forgotten.
    train, test
        Steps on which the readout is fitted, and steps on which it is scored.
    """

    washout: int = 1000
    train: int = 1000
    test: int = 1000

    def __post_init__(self) -> None:
        whole_number("washout", self.washout, 0, MAX_POINTS)
        whole_number("train", self.train, 10, MAX_POINTS)
        whole_number("test", self.test, 10, MAX_POINTS)

    @classmethod
    def thirds(cls, n_points: int) -> "Split":
        """Divide a run into three equal parts."""
        third = whole_number("The number of points", n_points, 30, MAX_POINTS) // 3
        return cls(third, n_points - 2 * third, third)

    @property
    def n_points(self) -> int:
        """The length of the whole run."""
        return self.washout + self.train + self.test

    @property
    def train_rows(self) -> slice:
        """The rows on which the readout is fitted."""
        return slice(self.washout, self.washout + self.train)

    @property
    def test_rows(self) -> slice:
        """The rows on which it is scored."""
        return slice(self.washout + self.train, self.n_points)

    def check_delay(self, name: str, delay: int) -> int:
        """Refuse a delay that reaches back past the first input."""
        if whole_number(name, delay, 0) > self.washout:
            raise ValueError(
                f"{name} is {delay:,}, which reaches back past the washout of {self.washout:,} "
                "steps. Lower it, or use a longer run and washout."
            )
        return int(delay)


@dataclass(frozen=True, eq=False)
class MemoryCurve:
    """The capacity for s_{k−τ} at each delay τ.

    Attributes
    ----------
    capacity
        One value in [0, 1] per delay, from delay 0.
    floor
        The capacity that a forgotten input exceeds by chance once in a hundred times.
    """

    capacity: Floats
    floor: float

    @property
    def total(self) -> float:
        """The sum of the capacities above the floor."""
        return float(self.capacity[self.capacity > self.floor].sum())


def capacity(
    features: ArrayLike,
    targets: ArrayLike,
    split: Split | None = None,
    *,
    alpha: float | None = 0.0,
    readout: Regressor | None = None,
) -> Floats:
    """Fit a readout, and return cov²(y, ŷ) / (var y · var ŷ) on the test stretch.

    This is the paper's capacity. It is 0 where the target or the prediction is constant.

    Parameters
    ----------
    features
        Shape (time, feature).
    targets
        Shape (time,) or (time, target). The result has the shape of one row.
    split
        By default, thirds of the run.
    alpha
        The strength of the ``RidgeReadout``: 0 is the paper's plain least squares, and ``None``
        chooses one by validation, which suits features with shot noise.
    readout
        Any scikit-learn regressor, in place of that one.

    Examples
    --------
    >>> s = np.random.default_rng(0).random(300)
    >>> float(capacity(np.c_[s, s**2], (1 - s) * s).round(6))
    1.0
    """
    x, y = aligned_rows(features, "targets", targets)
    split = split or Split.thirds(len(x))
    if split.n_points > len(x):
        raise ValueError(
            f"Washout, train and test need {split.n_points:,} rows, and there are {len(x):,}. "
            "Run the reservoir for longer, or shorten the split."
        )
    train, test = split.train_rows, split.test_rows
    predict = fit_readout(x[train], y[train].reshape(split.train, -1), alpha, readout)
    predicted = predict(x[test]).reshape(y[test].shape)
    return np.asarray(np.minimum((_unit(predicted) * _unit(y[test])).sum(axis=0) ** 2, 1.0))


def noise_floor(n_test: int, significance: float = 0.01) -> float:
    """The capacity that an unrelated target exceeds with probability ``significance``.

    The squared correlation of n independent points follows Beta(1/2, (n − 2)/2), whose mean is
    1/(n − 1). The number of features plays no part, since the test points are held out.
    """
    n = whole_number("n_test", n_test, 3)
    return float(
        scipy.special.betainccinv(0.5, (n - 2) / 2, real_number("significance", significance, 0, 1))
    )


def memory_curve(
    features: ArrayLike,
    inputs: ArrayLike,
    max_delay: int = 25,
    split: Split | None = None,
    *,
    alpha: float | None = 0.0,
    readout: Regressor | None = None,
) -> MemoryCurve:
    """Measure short-term memory: the ``capacity`` for each past input, up to ``max_delay``.

    ``inputs`` is the series of independent values that drove the reservoir, or one channel of it.
    """
    series = one_series(inputs)
    split = split or Split.thirds(len(series))
    delays = range(split.check_delay("max_delay", max_delay) + 1)
    targets = np.column_stack([delayed(series, delay) for delay in delays])
    values = capacity(features, targets, split, alpha=alpha, readout=readout)
    return MemoryCurve(values, noise_floor(split.test))


def delayed(inputs: ArrayLike, delay: int) -> Floats:
    """The series s_{k−delay}. Its first ``delay`` values are 0, so the washout must cover them.

    Examples
    --------
    >>> delayed([1, 2, 3], 1)
    array([0., 1., 2.])
    """
    series = one_series(inputs)
    whole_number("delay", delay, 0, len(series))
    return np.concatenate([np.zeros(delay), series[: len(series) - delay]])


def narma10(inputs: ArrayLike) -> Floats:
    """The NARMA-10 target for inputs in [0, 1]; see ``targets.narma``."""
    return narma(inputs, 10)


def aligned_rows(features: ArrayLike, name: str, values: ArrayLike) -> tuple[Floats, Floats]:
    """Check features (time, feature) and the ``values`` called ``name`` that go with each row."""
    x, y = finite_array("features", features), finite_array(name, values)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y) or not x.size or not y.size:
        raise ValueError(
            f"features must have shape (time, feature), and {name} (time,) or (time, column) "
            f"with as many rows; got {x.shape} and {y.shape}."
        )
    return x, y


def _unit(values: Floats) -> Floats:
    """Centre each column and give it length 1, or 0 if it is constant to round-off."""
    centred = values - values.mean(axis=0)
    length = np.linalg.norm(centred, axis=0)
    varies = length > 1e-14 * np.linalg.norm(values, axis=0)
    return np.asarray(centred / np.where(varies, length, np.inf))
