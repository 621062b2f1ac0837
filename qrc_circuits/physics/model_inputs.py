"""Which inputs a model takes: its channels, and the values that they may hold."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qrc_circuits.checks import Floats, finite_array
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import WriteState
from qrc_circuits.physics.structure import Structure


class ModelInputs(Structure):
    """The part of ``ReservoirModel`` that knows its input channels, and which are fed back."""

    channel_names: tuple[str, ...]
    feedback: Mapping[str, str | dict[str, float]]

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """The channels that are not fed back."""
        return tuple(name for name in self.channel_names if name not in self.feedback)

    @cached_property
    def is_fed(self) -> NDArray[np.bool_]:
        """For each of ``channel_names``, whether it is fed back."""
        return np.array([name in self.feedback for name in self.channel_names])

    def all_channels(self, inputs: Floats, fed: float = 0.0) -> Floats:
        """The inputs of ``open_loop``, from checked ones and with ``fed`` in the other channels."""
        if not self.feedback:
            return inputs
        rows = np.full((len(inputs), len(self.channel_names)), fed)
        rows[:, ~self.is_fed] = inputs
        return rows

    @cached_property
    def n_inputs(self) -> int:
        """The number of input channels. An input state counts as its Bloch vector."""
        return max(1, len(self.input_names))

    @cached_property
    def state_input(self) -> WriteState | None:
        """The stage that takes the inputs, if they are quantum states."""
        return next((stage for stage in self.step if isinstance(stage, WriteState)), None)

    def check_inputs(self, inputs: ArrayLike) -> Floats:
        """Return ``inputs`` as a finite (time × channel) array, or say what is wrong with them."""
        if self.state_input:
            inputs = self.state_input.bloch_vectors(inputs)
        array = finite_array("the inputs", inputs)
        if array.size == 0:
            raise ValueError("The inputs are empty; give at least one time step.")
        if array.ndim == 1 and self.n_inputs == 1:
            array = array[:, None]
        if array.ndim != 2 or array.shape[1] != self.n_inputs:
            raise ValueError(
                f"The model has {self.n_inputs} input channel(s), so the inputs must have shape "
                f"(time, {self.n_inputs}); got {array.shape}. Its channels are "
                f"{', '.join(self.input_names[:20]) or 'unused'}."
            )
        for stage in self._driven:
            stage.check_inputs(self.all_channels(array))
        return array

    @cached_property
    def bounded_names(self) -> set[str]:
        """The channels whose values cannot lie just anywhere, but can lie in [0, 1]."""
        return {self.channel_names[at] for stage in self._driven for at in stage.bounded_channels}

    def clip_inputs(self, inputs: Floats) -> Floats:
        """Hold to [0, 1] the channels of (…, channel) that a stage cannot take outside it."""
        is_bounded = [name in self.bounded_names for name in self.input_names]
        return np.where(is_bounded, np.clip(inputs, 0, 1), inputs)

    def random_inputs(self, n_steps: int, rng: np.random.Generator) -> Floats:
        """Draw (time × channel) inputs: uniform in [0, 1], or the Bloch vectors of pure states."""
        if self.state_input is None:
            return rng.random((n_steps, self.n_inputs))
        states = rng.normal(size=(n_steps, 2 ** len(self.state_input.qubits), 2)) @ [1, 1j]
        return self.check_inputs(states / np.linalg.norm(states, axis=1, keepdims=True))

    @cached_property
    def _driven(self) -> list[Stage]:
        """Each stage that takes an input, once."""
        return list({id(stage): stage for stage in self.step if stage.n_inputs}.values())

    def _check_state_input(self) -> None:
        for stage in self._driven if self.state_input else ():
            if not isinstance(stage, WriteState) or stage.n_inputs != self.n_inputs:
                raise ValueError(
                    f"WriteState takes each input as a quantum state, which {type(stage).__name__} "
                    "cannot share. Use stages without an input, or WriteState of the same size."
                )
