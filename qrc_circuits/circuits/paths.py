"""Which time points each circuit of a stream runs through."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.stages import Mix


@dataclass(frozen=True, eq=False)
class Paths:
    """The rows of one circuit. Each starts from |0…0⟩.

    Attributes
    ----------
    times
        Shape (row, step): the time point whose input each step takes.
    kept
        Whether a step's outcomes are used. The others are a washout, or fill up a short row.
    """

    times: Integers
    kept: NDArray[np.bool_]

    @property
    def lengths(self) -> Integers:
        """How many steps of each row matter."""
        return np.asarray((self.kept * np.arange(1, self.kept.shape[1] + 1)).max(axis=1))

    def resized(self, rows: int, steps: int) -> "Paths":
        """The first so many rows, filled up with unused rows and steps."""
        times, kept = self.times[:rows], self.kept[:rows]
        padding = (0, rows - len(times)), (0, steps - times.shape[1])
        return Paths(np.pad(times, padding), np.pad(kept, padding))

    def average(self, span: range, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Average (row, step, column) over the visits to each point of ``span``, with its variance.

        The scatter between visits holds the variance of both their paths and their shots. It is
        itself noisy, so the shots' ``variances`` are kept as a floor.
        """
        points = self.times[self.kept] - span.start
        visits = np.bincount(points, minlength=len(span))[:, None]

        def total(values: Floats) -> Floats:
            return np.column_stack([np.bincount(points, column, len(span)) for column in values.T])

        mean = total(means[self.kept]) / visits
        scatter = total((means[self.kept] - mean[points]) ** 2) / np.maximum(visits - 1, 1)
        return mean, np.maximum(total(variances[self.kept]) / visits, scatter) / visits


def draw_paths(
    mixing: Mix, span: range, *, washout: int, longest: int, draws: int, key: Sequence[int]
) -> Paths:
    """Rows of at most ``longest`` steps that visit each point of ``span`` about ``draws`` times.

    A residual reservoir is the mean over paths that reach step k from k − 1 with probability λ, and
    otherwise from k − delay. Any other has just the one path. Paths are drawn backwards, so what
    leads up to a visit is independent of how many visits there are, and their mean is unbiased.
    A row begins at the start of the series, or ``washout`` steps before the first that it keeps.
    """
    # Unlike the newer generators, this one promises the same numbers in every NumPy. A run's paths
    # are drawn again when it is collected.
    rng = np.random.RandomState([number % 2**32 for number in key])
    # So many paths end at each of the last points that the visits there are as dense as elsewhere.
    last = np.arange(span.stop - 1, max(span.start, span.stop - mixing.delay) - 1, -1)
    so_far = np.round(draws + draws * (1 - mixing.weight) * np.arange(len(last))).astype(np.int64)
    back = _walk_back(mixing, np.repeat(last, np.diff(so_far, prepend=0)), span.start, washout, rng)
    n_kept = (back >= span.start).sum(axis=1)

    # A point needs two visits for their scatter to be known. Any that lacks them gets short paths.
    visits = np.bincount(back[back >= span.start] - span.start, minlength=len(span))
    lacking = np.repeat(span, np.maximum(min(draws, 2) - visits, 0))
    extra = _walk_back(mixing, lacking, span.stop, washout + 1, rng)[:, : washout + 1]
    extra = np.pad(extra, ((0, 0), (0, back.shape[1] - extra.shape[1])), constant_values=-1)
    n_kept = np.append(n_kept, np.ones(len(extra), np.int64))
    return _as_rows(np.vstack([back, extra]), n_kept, washout, longest)


def _walk_back(
    mixing: Mix, ends: Integers, start: int, further: int, rng: np.random.RandomState
) -> Integers:
    """Shape (path, step), newest first: each path to before ``start``, and ``further`` steps."""

    def extended(back: Integers, steps: int) -> Integers:
        jumps = np.where(rng.random_sample((len(back), steps)) < mixing.weight, 1, mixing.delay)
        return np.hstack([back, back[:, -1:] - jumps.cumsum(axis=1)])

    back, stride = ends[:, None], mixing.weight + (1 - mixing.weight) * mixing.delay
    while (distance := back[:, -1].max(initial=-1) - start) >= 0:
        back = extended(back, math.ceil((distance + 1) / stride))
    return extended(back, further)


def _as_rows(back: Integers, n_kept: Integers, washout: int, longest: int) -> Paths:
    """Turn paths round, and cut those that are too long into equal rows that overlap.

    ``back`` is (path, step), newest first, and the first ``n_kept`` steps of each path are read.
    """
    available = np.minimum((back >= 0).sum(axis=1), n_kept + washout)
    counts = np.where(available <= longest, 1, np.ceil(n_kept / (longest - washout))).astype(int)
    path = np.repeat(np.arange(len(back)), counts)
    part = np.arange(len(path)) - np.repeat(counts.cumsum() - counts, counts)
    newest = part * n_kept[path] // counts[path]
    kept_until = (part + 1) * n_kept[path] // counts[path]
    until = np.minimum(kept_until + washout, available[path])
    places = until[:, None] - 1 - np.arange((until - newest).max())
    in_use = places >= newest[:, None]
    times = np.where(in_use, back[path[:, None], np.maximum(places, 0)], 0)
    return Paths(times, in_use & (places < kept_until[:, None]))
