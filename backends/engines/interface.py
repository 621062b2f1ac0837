"""What an engine is: the part of a simulator that holds a state and takes steps.

An engine is built for one ``Step`` and a list of Pauli labels, and gives their expectations. Shots,
noise models, the tolerance, a device's twin and saved files are written once, on top of it. None of
them looks inside a state: that is a real matrix, whose meaning a subclass of ``State`` gives.

Every method takes several runs at once. ``inputs``, of shape (time, channel), holds their inputs
end to end, and ``lengths`` says how many belong to each run. Results have a row for each input.
"""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers


class Engine(Protocol):
    """Repeats one step. It keeps nothing between calls, and changes nothing that it is given.

    Attributes
    ----------
    chunk_size
        The most steps to ask for in one call. Ctrl-C and progress bars are served between calls.
    work
        Roughly how many nanoseconds one step of one state takes, by a count that is the same on
        every machine. It sets the length of trial runs, and how many shots a twin follows.
    """

    chunk_size: int = 1024
    work: float = 1e5

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states``, of shape (run, row, column), with its inputs.

        Return the expectations, as (time, read × Pauli), and the states after the last inputs.
        """


@runtime_checkable
class StreamEngine(Engine, Protocol):
    """An engine that can also follow the outcomes that a step records, as a stream's twin must.

    Each run starts from |0…0⟩. The axis "bit" goes by position in ``Step.recorded``.
    """

    def outcome_means(self, inputs: Floats, lengths: Integers, factors: Floats) -> Floats:
        """The exact mean of some products of outcomes, as (time, product).

        With b(t, k) the outcome of bit k at step t, product p is

            Π_lag Π_k factors[p, lag, k, b(t − lag, k)],

        without the lags that reach before a run's start. No outcomes need be listed: apply each
        measurement as Σ_b factor(b) · (the map of outcome b), and take the trace.
        """

    def sample(
        self, inputs: Floats, lengths: Integers, draws: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """The outcomes of whole shots, as (time, bit, shot), where each changes its shot's state.

        ``draws`` has that shape too. It is uniform in [0, 1), and the only source of randomness.
        """


@runtime_checkable
class FeedbackEngine(Engine, Protocol):
    """An engine that closes a loop of feedback itself, which saves a call for each step."""

    def advance_fed(
        self, states: Floats, inputs: Floats, channels: Integers, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        """What ``advance`` gives for one run, or ``None`` if it cannot feed these ``channels``.

        After the first row of ``inputs``, they take ``weights`` @ the last step's expectations.
        """
