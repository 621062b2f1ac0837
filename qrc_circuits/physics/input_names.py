"""The names of a model's input channels, and their order."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from qrc_circuits.physics.stage import Stage


def in_name_order(names: Iterable[str]) -> list[str]:
    """Sort names by their words and numbers, so that ``x2`` comes before ``x10``.

    Brackets and underscores do not count, as exporting to OpenQASM changes those.

    Examples
    --------
    >>> in_name_order(["x10", "x[3]", "gain", "x2"])
    ['gain', 'x2', 'x[3]', 'x10']
    """

    def key(name: str) -> tuple[list[str], str]:
        pieces = re.findall(r"\d+|[^\W\d_]+", name)
        return [piece.zfill(20) if piece.isdigit() else piece for piece in pieces], name

    return sorted(names, key=key)


def unnamed_channels(count: int) -> list[str]:
    """What channels are called if nothing names them: as the step circuit's parameters are."""
    return [f"s[{channel}]" for channel in range(count)]


def read_names(inputs: Any) -> tuple[str, ...]:
    """A list of different names or Qiskit parameters, as names."""
    is_list = isinstance(inputs, Iterable) and not isinstance(inputs, str | set)
    names = tuple(getattr(item, "name", item) for item in inputs) if is_list else (None,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"inputs must be a list of different parameters or names; got {inputs!r}.")
    return names


def share_channels(
    groups: Sequence[Sequence[Stage]], inputs: Sequence[str] | None, all_read: bool
) -> tuple[tuple[str, ...], list[tuple[Stage, ...]]]:
    """The channels of all these stages together, and each group with its stages put on them."""
    distinct = {id(stage): stage for group in groups for stage in group}  # Virtual nodes repeat.
    for stage in distinct.values():
        if not isinstance(stage, Stage):
            raise ValueError(
                f"A stage is an Evolve, Gates, Channel, Write, WriteState, Measure or Read; "
                f"got {stage!r}. Wrap a circuit in Gates, and a channel in Channel."
            )
    channels = _find_channels(list(distinct.values()), inputs, all_read)
    placed = {key: stage.in_model(channels) for key, stage in distinct.items()}
    return tuple(channels), [
        tuple(part for stage in group for part in placed[id(stage)]) for group in groups
    ]


def _find_channels(
    stages: Sequence[Stage], inputs: Sequence[str] | None, all_read: bool
) -> dict[str, int]:
    """The number of each channel of a step, by name: in the order of ``inputs``, or of the names.

    A ``Gates`` stage asks for its channels by name. A ``Write`` or an ``Evolve`` asks by number,
    and so shares whichever channel has that number. ``all_read`` refuses a name that none asks for.
    """
    named = in_name_order({name for stage in stages for name in stage.input_names})
    numbered = max(0 if stage.input_names else stage.n_inputs for stage in stages)
    if inputs is None:
        inputs = named + unnamed_channels(numbered)[len(named) :]
    channels = {name: number for number, name in enumerate(inputs)}
    if len(channels) < numbered or not channels.keys() >= set(named):
        raise ValueError(
            f"The step reads the parameters {named}, and {numbered} channel(s) by number. Name "
            f"every channel once in inputs; got {list(inputs)}."
        )
    if all_read and (unread := set(inputs[numbered:]).difference(named)):
        raise ValueError(f"inputs names {min(unread)!r}, which no stage reads; leave it out.")
    return channels
