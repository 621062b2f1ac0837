"""The two tables of docs/tailoring.md. Every score is the twin's, on held-out rows.

    python scripts/tailoring.py gain      # the tailored preset against the drawn ones, 10 minutes
    python scripts/tailoring.py memory    # memory qubits against none, 20 minutes

Each result is added to a file in --out as it arrives, and a repeated command goes on from there.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.stats import gmean, ttest_1samp

import qrc_circuits as qrc
from qrc_circuits.hardware.planning import Plan
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.tailored import QUICK, SLOW, training_rows, with_bank
from qrc_circuits.hardware.task import Task
from qrc_circuits.tailoring.chip_bank import ChipBank
from qrc_circuits.tailoring.kinds import EMBEDDED, LINE, PAIR, SINGLE, Kind, Operation
from qrc_circuits.tailoring.noise import noise_of, probe_program

SECONDS, STUDY_STEPS = 60, 120


class ReadMemory(Kind):
    """The embedded reservoir again, with a helper that reads its memory qubit too."""

    def model(self, numbers):
        stages = Kind(self.operations[:-1], 2).model(numbers[:-1]).stages
        return qrc.ReservoirModel.from_stages(2, [*stages, qrc.PartialSwap([0, 1], numbers[-1, 0])])


_SWAP, _TURN = EMBEDDED.operations[-2:]
ARMS = {
    "Singles": SINGLE,
    "Pairs": PAIR,
    "Embedded": EMBEDDED,
    "Embedded, read": ReadMemory((_TURN, *SINGLE.operations, Operation("leak", (1,)), _SWAP), 2),
    "Lines": LINE,
}


def ahead(series, stretch, steps):
    """1,000 rows of a series, and the same rows so many steps later."""
    first = 1000 * stretch
    return series[first : first + 1000], series[first + steps : first + 1000 + steps]


def narma(seed, rows, order, high, coupling, constant):
    inputs, y = np.random.default_rng(seed).uniform(0, high, rows), np.zeros(rows + 1)
    for t in range(order - 1, rows):
        feedback = 0.3 * y[t] + coupling * y[t] * y[t - order + 1 : t + 1].sum()
        y[t + 1] = feedback + 1.5 * inputs[t] * inputs[t - order + 1] + constant
        if y[t + 1] > 10:  # NARMA-10 diverges for a few inputs
            return narma(seed + 1000, rows, order, high, coupling, constant)
    return inputs, y[1:]


def recall(seed):
    inputs = np.random.default_rng(seed).random(3050)
    return inputs[50:], np.column_stack([inputs[50 - delay : 3050 - delay] for delay in range(51)])


def henon(stretch):
    x = [0.1, 0.1]
    for _ in range(1000 * stretch + 1200):
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    return ahead(np.array(x[100:]), stretch, 2)


def rossler(stretch):
    def slope(_, point):
        x, y, z = point
        return -y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)

    times = 100 + 0.5 * np.arange(1000 * stretch + 1004)
    return ahead(
        solve_ivp(slope, (0, times[-1]), [1, 1, 1], t_eval=times, rtol=1e-8).y[0], stretch, 4
    )


def equalisation(seed):
    """Jaeger and Haas's channel at 24 dB. The target is the symbol of two steps before."""
    rng = np.random.default_rng(seed)
    symbols = rng.choice([-3.0, -1.0, 1.0, 3.0], 2009)
    taps = [0.08, -0.12, 1, 0.18, -0.1, 0.091, -0.05, 0.04, 0.03, 0.01]
    mixed = np.convolve(symbols, taps, "valid")
    received = mixed + 0.036 * mixed**2 - 0.011 * mixed**3
    return received + rng.normal(0, received.std() / 10**1.2, 2000), symbols[5:-4]


def two_inputs(seed):
    inputs = np.random.default_rng(seed).random((1003, 2))
    a, b = inputs.T
    return inputs[3:], a[2:-1] * b[:-3] + np.sin(3 * a[1:-2])


# Each takes a number, which is the stretch of its series or the seed of its inputs.
TASKS = {
    "Santa Fe": lambda k: (qrc.santa_fe()[1000 * k : 1000 * k + 1000], None),
    "Mackey-Glass": lambda k: ahead(qrc.mackey_glass(1000 * k + 1010), k, 10),
    "Lorenz": lambda k: ahead(qrc.lorenz(1000 * k + 1005)[:, 0], k, 5),
    "NARMA-10": lambda k: narma(k, 2000, 10, 0.5, 0.05, 0.1),
    "NARMA-20": lambda k: narma(k, 2000, 20, 0.2, 0.04, 0.01),
    "Recall": recall,
}
FURTHER_TASKS = {
    "Hénon": henon,
    "Equalisation": equalisation,
    "Rössler": rossler,
    "NARMA-5": lambda k: narma(k, 1000, 5, 0.5, 0.05, 0.1),
    "Two inputs": two_inputs,
}


def gain_row(name, number, preset):
    plan = qrc.plan(*(TASKS | FURTHER_TASKS)[name](number), preset=preset, seconds=SECONDS)
    row = {"nmse": plan.predicted_nmse, "tripled": plan.tripled_nmse}
    row |= {"qubits": len(plan.workloads[0].program.qubits), "shots": plan.backend.shots}
    if name == "Recall":
        predicted = plan.task.predict(plan.twin_features(plan.backend.shots), 0)
        pairs = zip(predicted.T, plan.task.truth(0).T, strict=True)
        row["capacity"] = sum(np.corrcoef(*pair)[0, 1] ** 2 for pair in pairs)
    if preset == "tailored":
        row |= {"linear": plan.task.linear_nmse(), "kernel": plan.task.kernel_nmse}
        row["memory qubits"] = sum(model.memory is not None for model in plan.models)
    return row | {"seconds": plan.device_seconds}


@cache
def chip_noise():
    backend = qrc.RuntimeBackend("fake_kingston", protocol="stream")
    return noise_of(probe_program(backend), backend)


def memory_row(name, seed, arm, qubits):
    """A bank of one kind. Every arm has the same data, seed, steps of search, qubits and price."""
    request = Request.from_preset(Task.of(*TASKS[name](seed)), "stream", {"seconds": SECONDS})
    (inputs, goal), kind = training_rows(request.task), ARMS[arm]
    start = (SLOW if name in ("NARMA-20", "Recall") else QUICK)._replace(shares={kind: 1})
    shots = 10**7 // len(request.task.inputs)  # about what the price pays for
    count = qubits // (kind.n_state + kind.n_read)
    bank = ChipBank(start, count, inputs, chip_noise(), shots, seed)
    bank.tailor(goal, STUDY_STEPS, lambda _: None)
    bank.finish(goal)
    plan = Plan(with_bank(request, bank))
    assert len(plan.workloads[0].program.qubits) == qubits
    return {"nmse": plan.predicted_nmse, "seconds": plan.device_seconds}


def rows_of(function, cases, path):
    """The rows of ``cases``, of which the file holds any that were found before."""
    rows = json.loads(path.read_text()) if path.exists() else {}
    for case in cases:
        if repr(case) not in rows:
            rows[repr(case)] = function(*case)
            print(case, rows[repr(case)], flush=True)
            path.write_text(json.dumps(rows))
    return pd.DataFrame([rows[repr(case)] for case in cases], pd.MultiIndex.from_tuples(cases))


def gain(options):
    presets, names = ("tailored", "stream", "stream-memory"), options.tasks or TASKS | FURTHER_TASKS
    cases = [(name, k, preset) for name in names for k in options.stretches for preset in presets]
    rows = rows_of(gain_row, cases, options.out / "tailoring-gain.json")
    for column in ("nmse", "tripled"):
        table = rows[column].unstack()
        table["gain"] = table[list(presets[1:])].min(axis=1) / table["tailored"]
        print(f"\n{column}\n{table.to_string(float_format='{:.3g}'.format)}")


def memory(options):
    names, seeds = options.tasks or TASKS, range(options.seeds)
    cases = [(name, seed, arm, options.qubits) for name in names for seed in seeds for arm in ARMS]
    errors = rows_of(memory_row, cases, options.out / "tailoring-memory.json")["nmse"].droplevel(3)
    print("\n| Task | " + " | ".join(ARMS) + " | The ratios of the last three |")
    for name in names:
        table = errors[name].unstack()[list(ARMS)]
        means = table.apply(gmean)
        cells, without = [f"{mean:.3g}" for mean in means], table[means.iloc[:2].idxmin()]
        for arm in list(ARMS)[2:]:
            logs = np.log(table[arm] / without)
            low, high = np.exp(ttest_1samp(logs, 0).confidence_interval())
            cells.append(f"{np.exp(logs.mean()):.2f} ({low:.2f} to {high:.2f})")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["gain", "memory"])
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *FURTHER_TASKS])
    parser.add_argument("--stretches", nargs="+", type=int, default=[4], help="for gain")
    parser.add_argument("--seeds", type=int, default=10, help="for memory")
    parser.add_argument("--qubits", type=int, default=24, help="for memory: a multiple of 12")
    parser.add_argument("--out", type=Path, default=Path("qrc-output"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    {"gain": gain, "memory": memory}[options.table](options)
