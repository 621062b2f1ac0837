"""The step circuit as a user gets it: by default, the one that the simulators run."""

from qiskit import QuantumCircuit

from qrc_circuits.backends.accuracy import evolutions
from qrc_circuits.backends.circuit_simulator import CircuitRunner
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.checks import TooLargeError
from qrc_circuits.circuits import step
from qrc_circuits.circuits.conditions import with_if_tests
from qrc_circuits.physics.model import ReservoirModel, check_model


def step_circuit(
    model: ReservoirModel,
    trotter_steps: int | None = None,
    *,
    order: int | None = None,
    helpers: int = 1,
    channels: str = "reset",
) -> QuantumCircuit:
    """Compile one time step to gates, resets and measurements, with the input as a parameter.

    The registers are ``reservoir``, then ``memory``, ``helper`` and ``outcome`` where the step uses
    them. Helpers enter and leave in |0⟩. Parameter ``s[m]`` is input channel m, or an angle of
    ``parameter_values`` if the inputs are states; a channel that drives nothing has none. A
    ``Read`` is a barrier labelled ``read``. A residual model gives its Markovian step, as its
    mixing is classical. Each measurement has a bit of its own, and an ``if_test`` before it reads
    the last step's outcome if the step is repeated on the same bits. With feedback, ``s`` covers
    all of ``model.channel_names``.

    Parameters
    ----------
    model
        The reservoir.
    trotter_steps, order
        The slices of each ``Evolve`` stage, and their order, 2 or 4. Without slices, it is the
        circuit that the simulators choose for the two-body observables and inputs in [0, 1], which
        takes a short simulation. With slices, the order is 2 by default. Doubling them cuts the
        error about fourfold at second order, and up to sixteenfold at fourth.
    helpers
        How many helper qubits take turns. Reusing one keeps a simulation small; qubit q uses
        helper ``q % helpers``, so one per qubit gives the shallowest circuit. A stage that needs
        more at once gets them.
    channels
        ``"reset"``, or ``"kraus"`` for the same channels as Kraus maps, without helpers. Only
        simulators run those.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> sorted(step_circuit(ising_model([[0, 0.7], [0.7, 0]])).count_ops())
    ['reset', 'rx', 'rxx', 'ryy', 'rz']
    """
    check_model(model)
    if trotter_steps is None and evolutions(model):
        try:
            formula = CircuitRunner(FusedBackend(order=order), model, "two-body").formula
        except TooLargeError as error:
            raise TooLargeError(
                f"{error} Or give trotter_steps, which needs no simulation."
            ) from None
        trotter_steps, order = formula.trotter_steps, formula.order
    slices, order = 1 if trotter_steps is None else trotter_steps, 2 if order is None else order
    circuit = step.step_circuit(model, slices, order=order, helpers=helpers, channels=channels)
    return with_if_tests(circuit)
