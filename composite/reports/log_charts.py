"""Charts of the training log: each loss term, the learning rate and the throughput."""

from collections import defaultdict
from itertools import groupby
from math import ceil
from operator import itemgetter
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from composite.reports.charts import assign_styles, encode_figure, escape_label
from composite.reports.comparison import Comparison
from composite.runtime.records import TrainingRecord

_STAGE_TITLES = {
    "base": "Base training",
    "new": "The second network",
    "fine-tuning": "Fine-tuning",
    "attention": "Episodes of the attention",
    "increment": "Increments",
}
_COLUMN_COUNT = 3


def plot_log(comparison: Comparison) -> list[tuple[str, str]]:
    """Return the title and the chart of each stage that the first draw has."""
    seed = comparison.methods[0].draws[0].seed
    labels = {result.method for result in comparison.methods}
    stages = defaultdict[str, dict[str, list[TrainingRecord]]](dict)
    for record in comparison.log:
        if record["seed"] == seed and record["method"] in labels:
            stages[record["stage"]].setdefault(record["method"], []).append(record)
    return [
        (title, _plot_stage(comparison, stages[stage], by_session=stage == "increment"))
        for stage, title in _STAGE_TITLES.items()
        if stage in stages
    ]


def _plot_stage(
    comparison: Comparison, logs: dict[str, list[TrainingRecord]], by_session: bool
) -> str:
    terms = dict.fromkeys(name for log in logs.values() for r in log for name in r["terms"])
    titles = [*terms, "Learning rate", "Images per second"]
    row_count = ceil(len(titles) / _COLUMN_COUNT)
    figure = Figure(figsize=(10, 2.4 * row_count))
    margins = {"top": 1 - 0.13 / row_count, "bottom": 0.21 / row_count}
    figure.subplots_adjust(left=0.07, right=0.77, wspace=0.45, hspace=0.55, **margins)
    panels = {
        title: figure.add_subplot(row_count, _COLUMN_COUNT, index, title=escape_label(title))
        for index, title in enumerate(titles, 1)
    }
    handles = []
    for result, style in assign_styles(comparison):
        line: dict[str, Any] = {
            "color": style["color"],
            "marker": style["marker"],
            "markersize": 2,
            "linewidth": 1,
        }
        if result.method in logs:
            handles.append(
                Line2D([], [], color=line["color"], marker=line["marker"], label=style["label"])
            )
        for session, group in groupby(logs.get(result.method, []), itemgetter("session")):
            records = list(group)
            steps = [record["step"] for record in records]
            positions = (
                [session + 0.9 * (step / steps[-1] - 0.5) for step in steps]
                if by_session
                else steps
            )
            series = {name: [r["terms"][name] for r in records] for name in records[0]["terms"]}
            series["Learning rate"] = [record["learning_rate"] for record in records]
            series["Images per second"] = [record["images_per_second"] for record in records]
            for title, values in series.items():
                panels[title].plot(positions, values, **line)
    for axes in panels.values():
        axes.set_xlabel("Session" if by_session else "Step")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.locator_params("y", nbins=4)
        axes.tick_params(labelsize="small")
        axes.ticklabel_format(axis="y", scilimits=(-3, 5))
    for title in titles[len(terms) :]:
        panels[title].set_ylim(0, 1.1 * panels[title].dataLim.ymax)
    figure.legend(handles=handles, loc="upper right", frameon=False, fontsize="small")
    return encode_figure(figure)
