"""Draw the README's chart from the figures that the training benchmark kept.

python -m tools.plot_training DIR/training.json docs/training.svg
"""

import json
from pathlib import Path
from typing import Any

import click
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tools.bench_training import ON_A_FRESH_NODE, SUITES, Case

_LABELS = {"off": "PyTorch", "on": "PyTorch, cudnn.benchmark", "ours": "FLAGS_use_autotune=1"}
_COLOURS = {"off": "#c4c9cf", "on": "#7d8590", "ours": "#1a7f5a"}


def _bars(axes: Axes, rows: dict[Case, dict[str, Any]], modes: list[str], figure: str, digits: int) -> None:
    height = 0.8 / len(modes)
    for place, mode in enumerate(modes):
        centres = [row + (place + 0.5) * height - 0.4 for row in range(len(rows))]
        values = [row[f"{mode}_{figure}"] for row in rows.values()]
        bars = axes.barh(centres, values, height, color=_COLOURS[mode], label=_LABELS[mode])
        axes.bar_label(bars, fmt=f"%.{digits}f", padding=3)
    axes.set_yticks(range(len(rows)), [f"{case.model}\n{case.layout}" for case in rows])
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.margins(x=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


@click.command(help=__doc__)
@click.argument("figures", type=click.Path(exists=True, path_type=Path))
@click.argument("picture", type=click.Path(path_type=Path))
def main(figures: Path, picture: Path) -> None:
    measured = json.loads(figures.read_text())
    rows = {case: measured[str(case)] for case in SUITES["batch 256"] if str(case) in measured}
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((8, 1.2 + 0.55 * len(rows)), layout="constrained")
        steps, starts = figure.subplots(1, 2, width_ratios=(3, 2))
        _bars(steps, rows, list(_LABELS), "ms", 1)
        _bars(starts, {case: rows[case] for case in ON_A_FRESH_NODE if case in rows}, ["on", "ours"], "first_s", 1)
        starts.set_ylim(steps.get_ylim())
        steps.set_title("Training step, ms\n(bf16, batch 256)", loc="left")
        starts.set_title("First step, s\n(fresh node, warm store)", loc="left")
        figure.legend(*steps.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(picture, metadata={"Date": None, "Creator": None} if picture.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
