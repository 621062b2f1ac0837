"""Draw docs/images/lesson-diagram.png: from a series to a circuit, features and a readout.

The curves are those of a real run, in which a reservoir predicts the next value of the series.
"""

from pathlib import Path

import numpy as np
from matplotlib.patches import FancyBboxPatch

import qrc_circuits as qrc
from qrc_circuits.plotting import COLORS, figure

PATH = Path(__file__).resolve().parent.parent / "docs" / "images" / "lesson-diagram.png"
SHOWN = 45
LABELS = ["IIZ", "IXI", "YIZ"]


def draw_steps(axes):
    """Three steps on three wires, each with its input from above and its features below."""
    for height in (0.4, 0.5, 0.6):
        axes.plot([0, 1], [height, height], color="black", linewidth=1, zorder=0)
    arrow = {"arrowstyle": "->", "color": COLORS[6]}
    for x, index in zip((0.19, 0.5, 0.81), ("k-1", "k", "k+1"), strict=True):
        box = FancyBboxPatch((x - 0.09, 0.35), 0.18, 0.3, "round,pad=0.02", facecolor="#DCEBF5")
        axes.add_patch(box)
        axes.text(x, 0.5, "step", ha="center", va="center")
        axes.annotate(f"$s_{{{index}}}$", (x, 0.68), (x, 0.88), ha="center", arrowprops=arrow)
        axes.annotate("", (x, 0.15), (x, 0.32), arrowprops=arrow)
        axes.text(x, 0.07, f"$x_{{{index}}}$", ha="center")
    axes.set(xlim=(0, 1), ylim=(0, 1))


def main():
    series = qrc.mackey_glass(1001)
    series = (series - series.min()) / np.ptp(series)
    inputs, target = series[:-1], series[1:]
    model = qrc.ising_model(qrc.random_couplings(3, seed=0), field=0.5, dt=1.0, damping_rate=0.3)
    features = qrc.FusedBackend().compile(model, LABELS).run(inputs).features[-SHOWN:]
    regressor = qrc.ReservoirRegressor(model=model).fit(inputs[:-SHOWN], target[:-SHOWN])

    with figure(PATH, size=(10, 2.5)) as canvas:
        panels = canvas.subplots(1, 7, width_ratios=[4, 1, 4.5, 1, 4, 1, 4])
        for axes in panels:
            axes.set_axis_off()
        for axes in panels[1::2]:
            axes.annotate("", (1, 0.5), (0, 0.5), arrowprops={"width": 3, "color": COLORS[6]})
        first, second, third, fourth = panels[::2]

        first.set_title("Series\none input $s_k$ per step")
        first.plot(inputs[-SHOWN:], "o-", color="black", markersize=2.5, linewidth=1)
        second.set_title("Circuit\nfixed; the qubits carry the past")
        draw_steps(second)
        third.set_title("Features\nexpectation values $x_k$")
        for row, (label, values) in enumerate(zip(LABELS, features.T, strict=True)):
            (line,) = third.plot((values - values.mean()) / np.ptp(values) - 1.2 * row)
            name = rf"$\langle {label} \rangle$"
            third.text(SHOWN + 1, -1.2 * row, name, color=line.get_color(), va="center")
        fourth.set_title("Readout\ntrained: $y_k = w \\cdot x_k + b$")
        fourth.plot(target[-SHOWN:], "o", color="black", markersize=2.5, label="next value")
        fourth.plot(regressor.predict(inputs[-SHOWN:]), color=COLORS[1], label="$y_k$")
        fourth.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2)


if __name__ == "__main__":
    main()
