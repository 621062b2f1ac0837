"""IBM's limits on a job. Its client checks none of them."""

from dataclasses import dataclass, fields

from qrc_circuits.checks import real_number


@dataclass(frozen=True)
class JobLimits:
    """The most that one job may hold. IBM changes its limits from time to time.

    Parameters
    ----------
    executions
        Circuits times shots.
    instructions
        Weighted control instructions on any one qubit, over all the job's circuits.
    two_qubit_gates
        In any one circuit.
    upload_bytes
        The estimated size of the request.
    seconds
        Not IBM's: smaller jobs lose less when one fails. A single time point may take longer.
    reply_bits
        Not IBM's: the outcomes of a streamed job. Decoding takes some bytes for each.
    transfers
        Outcomes that conditions test, over all the job's circuits. A step counts at least 8.
    """

    executions: float = 10_000_000
    instructions: float = 26_800_000
    two_qubit_gates: float = 5_000_000
    upload_bytes: float = 32_000_000
    seconds: float = 60.0
    reply_bits: float = 250_000_000
    transfers: float = 2400

    def __post_init__(self) -> None:
        for field in fields(self):
            real_number(f"The job limit {field.name}", getattr(self, field.name), 0)
