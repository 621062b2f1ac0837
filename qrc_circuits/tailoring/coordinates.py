"""The numbers of a model that tailoring may move, found in the plain data that it is saved as.

The search moves a *coordinate* for each, which may take any value, and of which a change by 1 is
about a turn by a radian. A strength is the sin² of its coordinate, and a rate the square.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.physics.expressions import parse_angle
from qrc_circuits.physics.model import ReservoirModel, check_model

_Place: TypeAlias = tuple[str | int, ...]
"""The keys that lead to a number, among them the kind of its stage and the name of its gate."""

_Formula: TypeAlias = Callable[[float], float]

_ANGLES = {"angle", "swap_angle", "parameters", "jumps"}
_LONE_EVOLVE = "drift", "drives", "damping_rate"  # which a model of just that stage holds itself
_HELD = {"dt", "delay", "matrices", "channel", "interaction", "feedback"}


class Numbers:
    """A model as a function of its coordinates. Numbers with a name in ``fixed`` have none.

    Attributes
    ----------
    given, start
        The model as it was given, and its coordinates.
    names
        Every name that ``fixed`` could hold.
    """

    def __init__(self, model: ReservoirModel, fixed: Collection[str]) -> None:
        check_model(model)
        self.given = model
        self._data, self._held = model.to_dict(whole=True), {*fixed, *_HELD}
        self.names: set[str] = set()
        self._coordinates: dict[_Place, float] = {}
        self._rebuilt(self._data, ())
        self.start = np.array(list(self._coordinates.values()))

    def model(self, coordinates: Floats) -> ReservoirModel:
        """The model at these coordinates."""
        self._coordinates = dict(zip(self._coordinates, coordinates.tolist(), strict=True))
        return ReservoirModel.from_dict(self._rebuilt(self._data, ()))

    def _rebuilt(self, data: Any, place: _Place, dt: float = 1.0) -> Any:
        """A copy of ``data`` at the present coordinates. New numbers are noted as they are met."""
        match data, place:
            case Mapping(), _:
                place += tuple(data[key] for key in ("stage", "name") if key in data)
                dt = data.get("dt", dt)
                return {key: self._rebuilt(item, (*place, key), dt) for key, item in data.items()}
            case [str(label), float(value)], _ if "parameters" not in place:
                kind = "fields" if len(label.replace("I", "")) == 1 else "couplings"
                place += (kind,) if "drift" in place else ()
                formula = (lambda x: x / (2 * dt)) if value else None
                return label, self._moved(value, place, 2 * dt * value, formula)
            case [*jump], (*_, "jumps", int()):  # A jump keeps its form, and changes its rate.
                gain = self._rebuilt(1.0, place)
                return [(label, gain * real, gain * imaginary) for label, real, imaginary in jump]
            case [*items], (*_, last):  # Equal stages, as of virtual nodes, stay equal.
                at = map(items.index, items) if last == "stages" else range(len(items))
                return [self._rebuilt(items[k], (*place, k), dt) for k in at]
            case str(text), (*_, "parameters", int()):
                slopes = parse_angle(text).slopes
                terms = {f"*s[{m}]" * (m is not None): c for m, c in (slopes or {}).items()}
                terms = terms or {"": 0.0, f"*({text})": 1.0}
                moved = [self._rebuilt(c, (*place, k)) for k, c in enumerate(terms.values())]
                same = moved == list(terms.values())
                return text if same else " + ".join(map("{!r}{}".format, moved, terms))
            case float(value), _:
                return self._number(value, place, dt)
        return data

    def _number(self, value: float, place: _Place, dt: float) -> float:
        """A number at an end of its range stays: a reset stays one, and no damping is added."""
        is_rate = "damping_rate" in place
        if _ANGLES.intersection(place) or not (is_rate or 0 <= value <= 1):
            return self._moved(value, place, value, float)
        if is_rate and value:
            return self._moved(value, place, math.sqrt(value * dt), lambda x: x**2 / dt)
        if 0 < value < 1:
            return self._moved(value, place, math.asin(value**0.5), lambda x: math.sin(x) ** 2)
        return self._moved(value, place, value, None)

    def _moved(
        self, value: float, place: _Place, coordinate: float, to_value: _Formula | None
    ) -> float:
        names = {key for key in place if isinstance(key, str)}
        if place[0] in _LONE_EVOLVE:
            names.add("Evolve")
        self.names |= names
        if to_value is None or self._held & names:
            return value
        now = self._coordinates.setdefault(place, coordinate)
        return value if now == coordinate else to_value(now)
