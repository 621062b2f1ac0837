"""The field's usual benchmarks: what a readout is asked to recover from past inputs."""

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, finite_array, real_number, whole_number

SYMBOLS = np.array([-3.0, -1.0, 1.0, 3.0])
# From two symbols ahead to seven behind (Jaeger and Haas, 2004).
_CHANNEL_TAPS = (0.08, -0.12, 1.0, 0.18, -0.1, 0.091, -0.05, 0.04, 0.03, 0.01)


def narma(inputs: ArrayLike, order: int) -> Floats:
    """The NARMA target of ``order`` n for inputs s in [0, 1]. Row k depends on inputs up to k.

    y_k = 0.3 y_{k−1} + b y_{k−1} Σ_{i=1}^{n} y_{k−i} + 1.5 u_k u_{k−n+1} + 0.1, with u = s / 2.

    Up to order 10, b is the usual 0.05. From order 13 that would diverge, so above 10 it is
    0.5 / n. The recurrence still diverges on rare input sequences. It is capped at 1.5, which
    bounded ones do not reach.
    """
    series = one_series(inputs)
    n = whole_number("order", order, 1, 10_000)
    if series.min() < 0 or series.max() > 1:
        raise ValueError("NARMA is defined for inputs in [0, 1]; rescale them.")
    halves = np.concatenate([np.zeros(n - 1), series / 2])
    weight = min(0.05, 0.5 / n)
    values = [0.0] * n
    for drive in (1.5 * halves[n - 1 :] * halves[: len(series)] + 0.1).tolist():
        values.append(min(values[-1] * (0.3 + weight * sum(values[-n:])) + drive, 1.5))
    return np.array(values[n:])


def parity(bits: ArrayLike, length: int) -> Floats:
    """The parity of the last ``length`` bits, the latest included.

    Examples
    --------
    >>> parity([1, 1, 0, 1], 2)
    array([1., 0., 1., 1.])
    """
    series = one_series(bits)
    if not np.isin(series, (0, 1)).all():
        raise ValueError("Parity is defined for inputs of 0 and 1; round them.")
    window = np.ones(whole_number("length", length, 1, len(series)))
    return np.asarray(np.convolve(series, window)[: len(series)] % 2, dtype=float)


def noisy_channel(n_points: int, snr_db: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Send random ``SYMBOLS`` d through the nonlinear channel of Jaeger and Haas.

    Returns what is received, u_k, and the symbol to recover from it, d_{k−2}. The channel mixes ten
    symbols into q, and u = q + 0.036 q² − 0.011 q³ plus noise at ``snr_db`` decibels below it.
    """
    decibels = real_number("snr_db", snr_db, -100, 300)
    sent = rng.choice(SYMBOLS, whole_number("n_points", n_points) + len(_CHANNEL_TAPS) - 1)
    mixed = np.convolve(sent, _CHANNEL_TAPS, mode="valid")
    clean = mixed + 0.036 * mixed**2 - 0.011 * mixed**3
    noise = rng.normal(0, clean.std() * 10 ** (-decibels / 20), n_points)
    return clean + noise, sent[5 : 5 + n_points]


def one_series(inputs: ArrayLike) -> Floats:
    """Check one series, which may be given as a column."""
    series = finite_array("inputs", inputs)
    if not series.size or series.shape[1:] not in ((), (1,)):
        raise ValueError(f"inputs must be one series, of shape (time,); got {series.shape}.")
    return series.ravel()
