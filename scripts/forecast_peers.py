"""Classical forecasters of chaotic series, each tuned on closed loops within its training rows.

Each takes a series (time, channel), the number of training rows, origins and a horizon, and returns
forecasts of shape (origin, step, channel).
"""

from itertools import combinations_with_replacement, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qrc_circuits.forecasting.backtest import SplitStack
from qrc_circuits.forecasting.encoding import WIDE_MARGIN, EncodedStack, Trend
from qrc_circuits.forecasting.features import EchoStateNetwork, trace
from qrc_circuits.forecasting.prediction import LinearForm, closed_loops
from qrc_circuits.forecasting.selection import choose_readout
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.ridge import RidgePath

WASHOUT = 100
ALPHAS = 10.0 ** np.arange(-20, -3, 2)
NOISES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
VALIDATION_ROWS, VALIDATION_ORIGINS, VALIDATION_HORIZON = 400, 5, 150


class Monomials:
    """NVAR's features: every monomial up to a degree in some evenly spaced lags."""

    def __init__(self, n_channels, lags, spacing, degree):
        self.depth, self.spacing = (lags - 1) * spacing + 1, spacing
        terms = combinations_with_replacement(range(lags * n_channels + 1), degree)
        self.terms = np.array(list(terms))[1:]

    def run(self, inputs, state):
        padded = np.vstack([np.full((self.depth - 1, inputs.shape[1]), 0.5), inputs])
        windows = sliding_window_view(padded, self.depth, axis=0)
        return self._features(windows), windows

    def step_each(self, inputs, windows):
        windows = np.concatenate([windows[:, :, 1:], inputs[:, :, None]], axis=2)
        return self._features(windows), windows

    def _features(self, windows):
        lags = 2 * windows[:, :, :: self.spacing].reshape(len(windows), -1) - 1
        return np.column_stack([np.ones(len(lags)), lags])[:, self.terms].prod(axis=2)


class Network(EchoStateNetwork):
    def run(self, inputs, state):
        features = super().run(inputs, state).features
        return features, features


def network(series, n_train, origins, horizon, units=288):
    """The best of 16 reservoirpy networks, then of five levels of training noise."""
    grid = product([(0.1, 1.0), (0.5, 1.0), (0.9, 1.0), (0.9, 0.3)], [0.25, 0.5, 1.0, 2.0])
    candidates = [
        Network(units, series.shape[1], 0, radius=radius, scaling=scaling, leak=leak)
        for (radius, leak), scaling in grid
    ]
    return _tuned(candidates, series, n_train, origins, horizon)


def filtered_network(series, n_train, origins, horizon, units=288):
    """The best of three networks without recurrence, under the forecaster's readout and filter."""
    n = series.shape[1]
    whole = Stack([series], n, np.array([0]))
    stack, floors = whole.head([n_train]), np.full((n_train, n), -np.inf)
    data = SplitStack(
        stack,
        floors,
        horizon=100,
        washout=WASHOUT,
        holdout=0.2,
        max_origins=400,
        margin=WIDE_MARGIN,
    )
    candidates = [
        EchoStateNetwork(units, n, 0, radius=1e-15, scaling=scaling, leak=1.0)
        for scaling in (1.0, 2.0, 4.0)
    ]
    choice = choose_readout(data, candidates, [LinearForm(Trend(), order=1, intercept=True)], None)
    encoded = EncodedStack(whole, data.encoded(choice.linear_form).encoding)
    run = trace(choice.dynamics, encoded, 0, whole.lengths, origins)
    fit, states = choice.fit(data, run, stack.lengths), [run.before[origin] for origin in origins]
    return closed_loops([fit], encoded, [origins], horizon, choice.dynamics, states, -np.inf)[0]


def nvar(series, n_train, origins, horizon):
    """The best of 8 sets of monomials, then of five levels of training noise."""
    if series.shape[1] == 1:
        shapes = [(lags, gap, degree) for lags, degree in ((4, 6), (6, 4)) for gap in (1, 2, 3, 5)]
    else:
        shapes = [(1, 1, d) for d in (3, 5, 7, 9)] + [(2, 1, 2), (2, 1, 3), (2, 1, 4), (3, 1, 3)]
    candidates = [Monomials(series.shape[1], *shape) for shape in shapes]
    return _tuned(candidates, series, n_train, origins, horizon)


def nearest_stretch(series, n_train, origins, horizon, length=30):
    """Copy what followed the training stretch that is most like the last period."""
    scaled = series / series[:n_train].std(axis=0)
    stretches = sliding_window_view(scaled[: n_train - horizon], length, axis=0)
    forecasts = []
    for origin in origins:
        distances = ((stretches - scaled[origin - length : origin].T) ** 2).sum(axis=(1, 2))
        forecasts.append(series[distances.argmin() + length :][:horizon])
    return np.array(forecasts)


def _tuned(candidates, series, n_train, origins, horizon):
    low, span = series[:n_train].min(axis=0), np.ptp(series[:n_train], axis=0)
    inputs, split = (series - low) / span, n_train - VALIDATION_ROWS
    starts = np.linspace(split, n_train - VALIDATION_HORIZON, VALIDATION_ORIGINS).astype(int)
    truth = inputs[starts[:, None] + np.arange(VALIDATION_HORIZON)]

    def validate(system, noise):
        paths = _forecasts(system, noise, ALPHAS, inputs[:n_train], split, starts, truth.shape[1])
        errors = np.minimum(np.abs(paths - truth).mean(axis=(2, 3)), 1)
        losses = np.log(errors).mean(axis=1)
        return losses.min(), system, noise, ALPHAS[losses.argmin()]

    best = min((validate(system, 0.0) for system in candidates), key=lambda found: found[0])
    noisy = [validate(best[1], noise) for noise in NOISES]
    _, system, noise, alpha = min([best, *noisy], key=lambda found: found[0])
    return low + span * _forecasts(system, noise, [alpha], inputs, n_train, origins, horizon)[0]


def _forecasts(system, noise, alphas, inputs, n_train, origins, horizon):
    """Closed loops (strength, origin, step, channel), read from the features and the last input."""
    features, states = system.run(inputs, None)
    noisy = inputs[:n_train] + np.random.default_rng(0).normal(0, noise, inputs[:n_train].shape)
    design = np.hstack([system.run(noisy, None)[0] if noise else features[:n_train], noisy])
    path = RidgePath(design.shape[1]).extended(design[WASHOUT:-1], inputs[WASHOUT + 1 : n_train])
    weights, intercepts = map(np.array, zip(*map(path.solve, alphas), strict=True))
    rows = np.tile(origins, len(alphas))
    states, values, paths = states[rows - 2], inputs[rows - 1], []
    for _ in range(horizon):
        features, states = system.step_each(values, states)
        design = np.hstack([features, values]).reshape(len(alphas), len(origins), -1)
        paths.append(np.clip(design @ weights + intercepts[:, None], -2, 3))
        values = paths[-1].reshape(len(rows), -1)
    return np.stack(paths, axis=2)
