"""Time our own benchmark rows in this checkout and in another, such as the last release's.

    git worktree add ../released <commit>
    python scripts/benchmark_against.py ../released [word ...]

With words, it takes only the rows whose names hold one of them. Each checkout has a process of its
own, on one thread. The two alternate, and each one's best time counts. A row whose ratio is near
the limit, on either side, is repeated more often. The times are processor times, with those of any
command that a row starts. All rows take about five minutes, and one that is over 10% slower here
fails the run.
"""

import gc
import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

LIMIT = 1.1
IN_DOUBT = 1.04, 1.4  # ratios
# A row is repeated so many times, or until it has taken so many seconds in both checkouts together.
USUALLY, IF_IN_DOUBT = (12, 0.8), (40, 5.0)
# Fewer inputs than the benchmarks take, for (exact, fused).
COUNTS = {
    **{"3": (3000, 3000), "4": (3000, 3000), "5": (1000, 3000), "6": (200, 2000)},
    **{"7": (30, 500), "8": (8, 100), "4 + 4": (250, 250)},
    **{"10": (1, 5), "5 + 5": (3, 10), "6 + 6": (0, 1)},
}


def rows():
    """Each row's name, and a function that prepares it and returns what is timed."""
    import benchmark  # first, as it sets the number of threads
    import benchmark_interfaces as interfaces
    import benchmark_stages as stages
    import numpy as np

    import qrc_circuits as qrc

    inputs, model_of = benchmark.INPUTS, benchmark.model_of

    def steps(backend, size, values, **options):
        runner = backend.compile(model_of(size, **options))
        runner.run(values[:100])
        return partial(runner.run, values)

    def closed_loop(size):
        runner = steps(qrc.FusedBackend(), size, inputs[:100]).func

        def loop(state=None):
            for value in inputs[:200]:
                state = runner([value], state).state

        return loop

    def whole(function, *arguments):
        return partial(function, *arguments)

    backends = {"exact": qrc.ExactBackend(), "fused": qrc.FusedBackend(4)}
    for size, counts in COUNTS.items():
        for (name, backend), count in zip(backends.items(), counts, strict=True):
            if count:
                yield f"steps, {size}, {name}", partial(steps, backend, size, inputs[:count])
    for size, count in [("3", 40), ("5", 10), ("7", 2)]:
        aer = qrc.DensityMatrixBackend(4)
        yield f"steps, {size}, Aer", partial(steps, aer, size, inputs[:count])
    for size, count in [("3 + 3", 2000), ("4 + 4", 200)]:
        for name, shots, values in [
            ("by tolerance", None, inputs[:count]),
            ("inputs in [1, 3]", None, 1 + 2 * inputs[:count]),
            ("1,000 shots", 1000, inputs[:count]),
        ]:
            backend = qrc.FusedBackend(shots=shots)
            yield f"steps, {size}, {name}", partial(steps, backend, size, values)
        yield f"steps, {size}, one call each", partial(closed_loop, size)
    for channels in (2, 3):
        weights = np.random.default_rng(1).uniform(-1, 1, (channels, 3))
        values = inputs[: 500 * channels].reshape(500, -1)
        prepare = partial(steps, qrc.FusedBackend(), "3 + 3", values, input_weights=weights)
        yield f"steps, 3 + 3, {channels} channels", prepare
    for make, n in [(stages.fujii_nakajima, 5), (stages.own_circuit, 6)]:
        model = make(n, np.random.default_rng(0))[0]
        for name, backend in [("exact", qrc.ExactBackend()), ("fused", qrc.FusedBackend())]:
            arguments = backend, model, inputs[: stages.N_INPUTS]
            yield f"other kinds, {make.__name__}, {name}", partial(whole, stages.ours, *arguments)
    for part in ("stages", "backends", "large", "estimators", "commands"):
        for name, work, *sizes in getattr(interfaces, part)():
            is_slow = part in ("large", "commands") or name == "Aer"
            for size in sizes[: 1 if is_slow else 2]:
                yield f"{part}, {name}, {size:,}", partial(whole, work, size)


def processor_time():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def serve():
    """Print the rows' names, and then time each row whose name comes in."""
    table = dict(rows())
    table["steps, 3, exact"]()  # loads the kernel
    gc.freeze()  # so that no row pays for a walk over all imported modules
    print(*table, sep="\t", flush=True)
    prepared = cache(lambda name: table[name]())
    for line in sys.stdin:
        if not (name := line.strip()):
            prepared.cache_clear()
            continue
        work, start = prepared(name), processor_time()
        work()
        print(processor_time() - start, flush=True)


def start(checkout):
    path = {"PYTHONPATH": os.pathsep.join([str(checkout.resolve()), str(Path(__file__).parent)])}
    command = [sys.executable, "-P", "-c", "from benchmark_against import serve; serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, env=os.environ | path, text=True, bufsize=1, **pipes)
    return process, process.stdout.readline().strip().split("\t")


def ask(process, name):
    print(name, file=process.stdin)
    return float(process.stdout.readline())


def best_times(there, here, name):
    """The least seconds of one row in each checkout. They take turns to go first."""
    times = {there: [], here: []}
    while True:
        count = len(times[here]) + 1
        for process in (there, here) if count % 2 else (here, there):
            times[process].append(ask(process, name))
        old, new = min(times[there]), min(times[here])
        in_doubt = IN_DOUBT[0] < new / old < IN_DOUBT[1]
        repeats, seconds = IF_IN_DOUBT if in_doubt else USUALLY
        spent = sum(times[there] + times[here])
        # A first run may have had to compile, so it never settles that a row is slower.
        if (count >= repeats or spent > seconds) and (count > 1 or new / old <= IN_DOUBT[0]):
            return old, new


def main(other, *words):
    (there, names), (here, _) = start(Path(other)), start(Path(__file__).resolve().parents[1])
    print("| Work | There, s | Here, s | Ratio |\n|---|---|---|---|")
    slower = []
    for name in (name for name in names if any(word in name for word in words or [""])):
        old, new = best_times(there, here, name)
        for process in (there, here):
            print(file=process.stdin)
        print(f"| {name} | {old:.3g} | {new:.3g} | {new / old:.2f} |", flush=True)
        if new > LIMIT * old:
            slower.append(name)
    for process in (there, here):
        process.communicate()
    if slower:
        raise SystemExit("Over 10% slower here:\n" + "\n".join(slower))


if __name__ == "__main__":
    main(*sys.argv[1:])
