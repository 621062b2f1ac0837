"""Batched dense steps equal the processor's. Without a GPU, NumPy stands in for CuPy."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import qrc_circuits as qrc
from qrc_circuits.backends.kernel import gpu


@pytest.fixture
def batches(monkeypatch):
    """The number of runs in each batch that reached the GPU."""
    try:
        gpu.load_cupy()
    except RuntimeError:
        cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 1))
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, **vars(np)))
        sys.modules["cupy"].asnumpy = np.array
    sizes, take = [], gpu._take_steps
    monkeypatch.setattr(gpu, "_take_steps", lambda runs: sizes.append(len(runs)) or take(runs))
    return sizes


def model(seed, **memory):
    rates = [0.05, 0.1, 0.2, 0.3]
    couplings = qrc.random_couplings(4, seed=seed)
    return qrc.ising_model(couplings, damping_rate=rates, memory=qrc.AncillaMemory(**memory))


def test_unlike_runs_in_one_batch_equal_the_processors(batches):
    rng = np.random.default_rng(0)
    cases = [
        (qrc.ExactBackend(), model(0, swap_angle=0.4, strength=0.1), rng.random(11)),
        (qrc.ExactBackend(), model(0, channel="damping"), rng.random(1)),
        (qrc.ExactBackend(), model(1, swap_angle=-1.1), rng.uniform(-2, 3, 7)),
        (qrc.FusedBackend(24), model(1, strength=0.2), rng.random(7)),
        (qrc.ExactBackend(), model(1, qubits=[2, 0, 3, 1]), rng.random(5)),
        (qrc.ExactBackend(), model(0), [0.5, 9.0]),  # No series covers this input,
        (qrc.ExactBackend(), model(0, strength=1.0), rng.random(4)),  # and this state is small.
    ]
    runs = [partial(backend.compile(own).run, inputs) for backend, own, inputs in cases]
    for result, run in zip(gpu.run_together(runs), runs, strict=True):
        expected = run()
        np.testing.assert_allclose(result.features, expected.features, rtol=0, atol=1e-12)
        np.testing.assert_allclose(result.state.data, expected.state.data, rtol=0, atol=1e-12)
    assert sorted(batches) == [1, 4]


def test_a_sweep_with_closed_loops_gives_the_same_rows(batches, tmp_path):
    settings = {"backend": "fused", "trotter_steps": 24, "washout": 5, "train": 40, "ridge": 1e-3}
    study = {
        "task": "mackey-glass",
        "preset": "paper-embedded",
        "realizations": 2,
        "settings": settings | {"horizon": 3, "starts": 2, "spacing": 4},
    }
    rows = qrc.run_sweep(study, tmp_path / "gpu", jobs=1, gpu=True)
    expected = qrc.run_sweep(study, tmp_path / "cpu", jobs=1)
    assert rows["key"].equals(expected["key"])
    np.testing.assert_allclose(list(rows["forecast"]), list(expected["forecast"]), atol=1e-10)
    assert set(batches) == {2, 4}


def test_without_cupy_a_sweep_is_refused_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"No GPU can be used.*\[gpu\]"):
        qrc.run_sweep({"task": "memory", "realizations": 1}, tmp_path, gpu=True)
    assert not list(tmp_path.iterdir())


def test_functions_may_simulate_any_number_of_times(batches):
    runner = qrc.ExactBackend().compile(model(0))

    def simulate(count):
        return [runner.run([0.1 * number]).features for number in range(count)]

    found = gpu.run_together([partial(simulate, count) for count in (2, 0, 3)])
    assert batches == [2, 2, 1]
    assert list(map(len, found)) == [2, 0, 3]
    np.testing.assert_allclose(found[2], simulate(3), rtol=0, atol=1e-12)


@pytest.mark.usefixtures("batches")
def test_a_full_gpu_fails_each_function_that_waits_for_it(monkeypatch):
    runner = qrc.ExactBackend().compile(model(0))

    def full(_):
        raise MemoryError("out of memory")

    def simulate():
        with pytest.raises(MemoryError, match="The GPU is full"):
            runner.run([0.5])
        return "went on"

    monkeypatch.setattr(gpu, "_take_steps", full)
    assert gpu.run_together([simulate, simulate]) == ["went on"] * 2
    with pytest.raises(MemoryError, match="Run fewer jobs"):
        gpu.run_together([partial(runner.run, [0.5])])
