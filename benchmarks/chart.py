"""The report as an SVG bar chart: a panel of rates for each workload that is a race."""

import math
import textwrap
from pathlib import Path
from typing import Any

from .model import OURS
from .report import Json
from .tables import number, setting_line

MOST_BARS = 8
OUR_COLOUR = "#1f6feb"
THEIR_COLOUR = "#9aa4af"
# Real text and fixed ids keep the file small, and the same for the same figures.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 9}


def races(report: Json) -> list[Json]:
    return [
        workload
        for workload in report["workloads"]
        if any(target["kind"] == "speedup" and target["value"] for target in workload["targets"])
        and len(workload["contenders"]) <= MOST_BARS
    ]


def draw(report: Json, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    workloads = races(report)
    columns = min(2, len(workloads))
    rows = math.ceil(len(workloads) / columns)
    with rc_context(STYLE):
        figure = Figure(figsize=(5.4 * columns, 1.6 * rows + 0.8), layout="constrained")
        for position, workload in enumerate(workloads, start=1):
            _draw_panel(figure.add_subplot(rows, columns, position), workload)
        figure.suptitle("Million records a second (more is better)", fontweight="bold")
        figure.supxlabel(textwrap.fill(setting_line(report["setting"]), 85 * columns), fontsize=7)
        figure.savefig(path, format="svg", metadata={"Date": None})


def _draw_panel(axes: Any, workload: Json) -> None:
    rates = {
        name: contender["records"] / contender["figures"]["seconds"]["median"] / 1e6
        for name, contender in workload["contenders"].items()
        if contender["status"] == "ok"
    }
    colours = [OUR_COLOUR if name.startswith(OURS) else THEIR_COLOUR for name in rates]
    bars = axes.barh(list(rates), list(rates.values()), color=colours, height=0.7)
    axes.bar_label(bars, [number(rate) for rate in rates.values()], padding=3)
    axes.set_title(textwrap.fill(workload["about"], 38), loc="left", fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
