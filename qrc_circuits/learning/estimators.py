"""Reservoirs as scikit-learn estimators. Rows are time steps, so their order matters."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qrc_circuits.checks import Floats, one_of, whole_number
from qrc_circuits.execution import Backend
from qrc_circuits.learning.bank import ReservoirBank, seeded_backend
from qrc_circuits.learning.readout import RidgeReadout
from qrc_circuits.learning.regressors import seeded_readout
from qrc_circuits.learning.resolver import (
    BACKEND_OPTIONS,
    RESERVOIR_KEYS,
    Setup,
    preset_settings,
    resolve,
)
from qrc_circuits.learning.scaling import UnitScale
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.learning.splits import resolve_washout
from qrc_circuits.physics.model import ReservoirModel


@dataclass(kw_only=True, eq=False, repr=False)
class ReservoirEstimator(ReservoirSettings, BaseEstimator):  # type: ignore[misc]
    """The parameters that all the estimators take, beside those of ``ReservoirSettings``.

    A setting that would have no effect is refused by ``fit``. Only the settings of another kind of
    memory are simply unused, so that a grid search can cross them with ``memory``.

    Parameters
    ----------
    model
        Your own model, a list of them or a model file, in place of random Ising reservoirs.
        Its size replaces ``n_qubits`` and ``n_reservoirs``; their other settings are refused.
    backend
        ``"fused"``, ``"exact"``, ``"aer"``, or a backend object.
    tolerance
        How close to the model the circuit of a named backend must be, if not the usual 0.01. After
        a run, ``bank_.chosen_circuits()`` says what was chosen.
    random_state
        Fixes the couplings, the shot noise and the readout's own randomness.
    """

    model: ReservoirModel | Sequence[ReservoirModel] | str | os.PathLike[str] | None = None
    backend: str | Backend = "fused"
    tolerance: float | None = None
    random_state: int | np.random.Generator | np.random.RandomState | None = None

    # What the parameters are changes to. It also gives a backend's name its slices.
    _preset = "default"
    # The parameters that the user spelled out. A default's value cannot tell whether it was.
    _named = frozenset[str]()
    _default_readout: ClassVar[Any] = RidgeReadout

    def __new__(cls, *_: object, **parameters: Any) -> Self:
        """Note which parameters are named. scikit-learn lets ``__init__`` only store them."""
        estimator: Self = super().__new__(cls)
        estimator._note_named(parameters)
        return estimator

    def _note_named(self, names: Collection[str]) -> None:
        if not set(RESERVOIR_KEYS).issubset(names):  # All at once are a copy of ``get_params()``.
            self._named = self._named.union(names)

    @classmethod
    def from_preset(cls, name: str, **parameters: Any) -> Self:
        """Build the estimator of a named preset.

        Keyword arguments override it. Beside the estimator's own parameters, they may be
        ``trotter_steps``, ``shots`` and ``device``, which go to the backend.
        """
        defaults, usual = (
            {field.name: field.default for field in fields(cls)},
            preset_settings(name),
        )
        setup = resolve(name, parameters, defaults | usual, any_memory=True)
        chosen = {key: setup.settings[key] for key in defaults}
        # The estimator has no parameter for these options, so they need a backend object.
        if any(setup.in_use().get(key) is not None for key in BACKEND_OPTIONS - defaults.keys()):
            chosen |= {"backend": setup.make_backend(), "tolerance": None}
        estimator = cls(**chosen)
        estimator._preset = name
        estimator._note_named(parameters)
        return estimator

    def __sklearn_clone__(self) -> Self:
        copy: Self = super().__sklearn_clone__()
        copy._preset, copy._named = self._preset, self._named
        return copy

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters. Keys such as ``backend__shots`` and ``readout__alpha`` work too."""
        nested = {key: parameters.pop(key) for key in list(parameters) if "__" in key}
        super().set_params(**parameters)
        self._note_named(parameters)
        for key, value in nested.items():
            owner, name = key.split("__", 1)
            part = getattr(self, owner, None)
            if owner == "readout" and part is None:
                self.readout: Any = self._default_readout()
            elif owner == "backend" and isinstance(part, str):
                named = {"backend": part, "tolerance": self.tolerance}
                part, self.tolerance = resolve(self._preset, named).make_backend(), None
            if is_dataclass(part) and not isinstance(part, type | BaseEstimator):
                one_of(f"The option in {key}", name, [field.name for field in fields(part)])
                setattr(self, owner, replace(part, **{name: value}))
            elif hasattr(getattr(self, owner, None), "set_params"):
                super().set_params(**{key: value})
            else:
                raise ValueError(f"{key} cannot be set, as {owner} is {part!r}.")
        return self

    def _rng(self) -> np.random.Generator:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        if seed is not None and not isinstance(seed, np.random.Generator):
            whole_number("random_state", seed, 0)
        return np.random.default_rng(seed)

    def _setup(self) -> Setup:
        """Check the parameters. Of those without effect, only the named or changed are refused."""
        if callable(self.model):
            raise ValueError("model must be a model, a list or a file; only sweeps take functions.")
        usual = preset_settings("default"), preset_settings(self._preset)
        changes, untouched = {}, {}
        for key in (*RESERVOIR_KEYS, "model", "backend", "tolerance"):
            value = getattr(self, key)
            if value is None and getattr(type(self), key) is None:
                continue  # It is left to the preset.
            is_usual = isinstance(value, str | Real) and value in (usual[0][key], usual[1][key])
            is_replaced = self.model is not None and key in ("n_qubits", "n_reservoirs")
            if is_replaced or (is_usual and key not in self._named):
                untouched[key] = value
            else:
                changes[key] = value
        return resolve(self._preset, changes, untouched, any_memory=True)

    def _make_bank(self, rng: np.random.Generator, n_inputs: int) -> ReservoirBank:
        setup = self._setup()
        models = setup.draw_models(rng, n_inputs)
        return ReservoirBank(models, setup.observables, seeded_backend(setup.make_backend(), rng))


@dataclass(kw_only=True, eq=False, repr=False)
class ScalingEstimator(ReservoirEstimator):
    """An estimator that maps numbers to [0, 1], and takes quantum states as they are."""

    scale: bool = True

    def _state_model(self, *, fitting: bool) -> ReservoirModel | None:
        """The first model, if its inputs are quantum states."""
        if fitting and self.model is None:
            return None
        models = (
            self._setup().draw_models(np.random.default_rng(0)) if fitting else self.bank_.models
        )
        return models[0] if models[0].state_input else None

    def _fit_reservoirs(self, inputs: Floats, rng: np.random.Generator) -> None:
        """Draw the bank, learn the scaling, and choose the circuits for the training inputs."""
        self.bank_ = self._make_bank(rng, inputs.shape[1])
        self.scale_ = None
        if self.scale and not self.bank_.models[0].state_input:
            if len(inputs) > 1 and not np.ptp(inputs, axis=0).any():
                raise ValueError("X is constant, so it cannot drive a reservoir; check the column.")
            self.scale_ = UnitScale.of(inputs)
        self.bank_.choose_circuits(self._scaled(inputs))

    def _fit_readout(self, features: Floats, targets: ArrayLike, rng: np.random.Generator) -> None:
        readout = self._default_readout() if self.readout is None else self.readout
        self.readout_ = seeded_readout(readout, rng)
        self.readout_.fit(features, targets)

    def _scaled(self, inputs: Floats) -> Floats:
        if self.scale_ is None:
            return inputs
        scaled = self.scale_(inputs)
        for model in self.bank_.models:
            scaled = model.clip_inputs(scaled)
        return scaled

    def _as_columns(self, X: Any, *, fitting: bool = False) -> Any:
        """Read states as Bloch vectors, and one series as a column unless several were fitted."""
        if model := self._state_model(fitting=fitting):
            return model.check_inputs(X)
        if (fitting or self.n_features_in_ == 1) and np.asarray(X).ndim == 1:
            return np.asarray(X)[:, None]
        return X

    def _later_inputs(self, X: ArrayLike) -> Floats:
        """Rows after the fit, checked against its columns and their names, and scaled."""
        check_is_fitted(self)
        return self._scaled(validate_data(self, self._as_columns(X), dtype=np.float64, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Input is validated, but this is the only tag under which a 1-D X may be accepted.
        tags.no_validation = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class QuantumReservoir(TransformerMixin, ScalingEstimator):  # type: ignore[misc]
    """Turn a series into the Pauli expectations of the reservoirs that it drives.

    Every call starts from |0…0⟩, so the first rows are a transient. In a pipeline that makes each
    test fold start cold; ``ReservoirRegressor`` continues from the training state instead.

    It also takes the parameters of ``ReservoirSettings`` and ``ReservoirEstimator``.

    Parameters
    ----------
    scale
        Map each column's training range to [0, 1]. Later values outside it are clipped only for a
        stage that cannot take them, such as ``Write``. Quantum states are never scaled.

    Examples
    --------
    >>> QuantumReservoir(n_reservoirs=2, random_state=0).fit_transform([0.1, 0.7, 0.4]).shape
    (3, 72)
    """

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Draw the reservoirs and learn the scaling."""
        inputs = validate_data(self, self._as_columns(X, fitting=True), dtype=np.float64)
        self._fit_reservoirs(inputs, self._rng())
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """The features, of shape (time, observable)."""
        inputs = self._later_inputs(X)
        return self.bank_.run(inputs).features

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The Pauli labels, followed by the reservoir's number if there are several."""
        check_is_fitted(self)
        return np.array(self.bank_.feature_names, dtype=object)


@dataclass(kw_only=True, eq=False, repr=False)
class ReservoirRegressor(MultiOutputMixin, RegressorMixin, ScalingEstimator):  # type: ignore[misc]
    """Learn a target from the features of a driven reservoir.

    ``predict`` takes its rows as those that follow the training rows, and continues from the
    state in which training ended. That is what ``TimeSeriesSplit`` hands it.

    It also takes the parameters of ``ReservoirSettings`` and ``ReservoirEstimator``.

    Parameters
    ----------
    washout
        How many first rows only warm the reservoir up. ``"auto"`` is a tenth of the rows, and at
        most 100.
    readout
        Any scikit-learn regressor. The default is ``RidgeReadout()``.
    scale
        Map each column's training range to [0, 1]. Later values outside it are clipped only for a
        stage that cannot take them, such as ``Write``. Quantum states are never scaled.

    Examples
    --------
    >>> s = np.random.default_rng(0).random(400)
    >>> previous = np.roll(s, 1)
    >>> regressor = ReservoirRegressor(n_qubits=2, n_reservoirs=2, backend="exact", random_state=0)
    >>> regressor.fit(s[:300], previous[:300]).score(s[300:], previous[300:]) > 0.9
    True
    """

    washout: int | str = "auto"
    readout: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Run the reservoirs over ``X`` and fit the readout on the rows after the washout."""
        inputs, targets = validate_data(
            self,
            self._as_columns(X, fitting=True),
            y,
            dtype=np.float64,
            multi_output=True,
            y_numeric=True,
        )
        self.washout_ = resolve_washout(self.washout, len(inputs), needed=2)
        rng = self._rng()
        self._fit_reservoirs(inputs, rng)
        result = self.bank_.run(self._scaled(inputs))
        self.states_ = result.states
        self._fit_readout(result.features[self.washout_ :], targets[self.washout_ :], rng)
        return self

    def predict(self, X: ArrayLike, *, restart: bool = False) -> Floats:
        """Predict for the rows that follow training or, with ``restart``, for a new series."""
        inputs = self._later_inputs(X)
        features = self.bank_.run(inputs, None if restart else self.states_).features
        return np.asarray(self.readout_.predict(features))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Scored on its own training rows, it starts from the wrong state, and has no raw inputs.
        tags.regressor_tags.poor_score = True
        return tags
