"""Send and collect a full-size streamed run with the real client, over the tests' stand-in.

    python scripts/stream_over_standin.py 1000

The stand-in serves the calibration of fake_kingston, and answers with random bits, which compress
least. One job fails and the process is killed once. Peak memory includes the stand-in's own.
"""

import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import pytest_socket
from qiskit_ibm_runtime.fake_provider import FakeKingston

import qrc_circuits as qrc
from qrc_circuits.backends.ibm import remote

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "ibm"))
from ibm_standin import NAME, Killed, StandIn


def random_bits(circuit, values, shots, rng):
    return {
        r.name: rng.integers(2, size=(len(values), shots, r.size), dtype=bool)
        for r in circuit.cregs
    }


class Service(StandIn):
    """Keeps each reply in a file of its own, so that listing the jobs does not read them all."""

    def update(self, job, **changes):
        (self.root / job["id"]).write_text(job.pop("result"))
        super().update(job, **changes)

    def job_results(self, job_id):
        return (self.root / job_id).read_text() if self._job(job_id)["fate"] == "done" else ""


def kill():
    raise Killed


def main(points: int, home: Path) -> None:
    pytest_socket.disable_socket()
    remote.SETTLE_SECONDS = 0
    service = Service(home / "service", FakeKingston()).install(pytest.MonkeyPatch())
    service.sample, service.after[1], service.fates[2] = random_bits, kill, "failed"
    service.usage["usage_limit_seconds"] = 10_000

    def report(stage: str) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{stage}: {time.process_time():.0f} CPU seconds so far, peak {peak:.2f} GB", flush=True
        )

    plan = qrc.plan(qrc.santa_fe(points), preset="stream", device=NAME)
    report(f"Planned {plan.device_seconds:.0f} device seconds in {len(plan.jobs)} jobs")
    for _ in range(3):
        with suppress(Killed):
            qrc.submit(plan, home / "run", budget=10_000)
    report(f"Sent {len(service.jobs)} jobs")
    assert qrc.collect(home / "run")["complete"]
    assert service.copies() == dict.fromkeys(range(len(plan.jobs)), 1) | {2: 2}
    features = np.loadtxt(home / "run" / "features.csv", delimiter=",", skiprows=1)
    report(f"Collected features of shape {features.shape}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]), Path(folder))
