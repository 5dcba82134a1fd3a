"""The charts of the reports, as data URLs."""

import io
import textwrap
from collections.abc import Iterator
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from composite.reports.comparison import Comparison, MethodResult, Sweep
from composite.reports.pages import encode_data_url


def plot_accuracy_curves(comparison: Comparison) -> str:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplots()
    classes = [session.classes for session in comparison.methods[0].draws[0].scores.sessions]
    for result, style in assign_styles(comparison):
        means, errors = zip(
            *((p.mean, p.deviation or 0) for p in result.accuracy_curve), strict=True
        )
        line = "--" if result.control is None else "-"
        axes.errorbar(classes, means, errors, linestyle=line, linewidth=1, markersize=4, **style)
    axes.set(xlabel="Classes", ylabel="Accuracy (%)", xticks=classes[:: len(classes) // 16 + 1])
    return _encode_with_legend(figure)


def plot_base_against_novel(comparison: Comparison) -> str:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplots()
    for result, style in assign_styles(comparison):
        if (base := result.summary["base"]) and (novel := result.summary["novel"]):
            axes.errorbar(base.mean, novel.mean, novel.deviation, base.deviation, **style)
    axes.set(xlabel="Accuracy on base classes (%)", ylabel="Accuracy on novel classes (%)")
    return _encode_with_legend(figure)


def draw_sweep(comparison: Comparison, sweep: Sweep) -> Figure:
    """Draw the last and the mean accuracy against the values, which are evenly spaced."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    results = {result.method: result for result in comparison.methods}
    panels = {"accuracy": "Last accuracy (%)", "mean": "Mean accuracy (%)"}
    for axes, (metric, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for index, (method, labels) in enumerate(sweep.series.items()):
            rows, values = [results[label] for label in labels.values()], map(escape_label, labels)
            controls = [results[row.control] for row in rows if row.control]
            for group, name, line in (rows, method, "o-"), (controls, f"Control of {method}", "--"):
                points = [point for row in group if (point := row.summary[metric])]
                means, errors = [p.mean for p in points], [p.deviation or 0 for p in points]
                label = escape_label(name) if metric == "accuracy" else None
                style: dict[str, Any] = {
                    "fmt": line,
                    "color": f"C{index}",
                    "label": label,
                    "capsize": 2,
                }
                axes.errorbar(range(len(means)), means, errors if group is rows else None, **style)
            axes.set_xticks(range(len(labels)), list(values))
        axes.set(xlabel=escape_label(sweep.key, 60), ylabel=title)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def plot_class_accuracies(comparison: Comparison) -> str:
    """Draw one row per method, with one column per scored class in session order."""
    results = comparison.methods
    figure = Figure(figsize=(10, 1.2 + 0.35 * len(results)), layout="constrained")
    axes, names = figure.subplots(), list(results[0].per_class)
    accuracies = [list(result.per_class.values()) for result in results]
    image = axes.imshow(accuracies, vmin=0, vmax=100, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="Accuracy (%)")
    axes.set_yticks(
        range(len(results)), [escape_label(r.method, 50) for r in results], size="small"
    )
    draw = results[0].draws[0]
    base_count = len(set(names) & set(draw.classes[: draw.scores.sessions[0].classes]))
    axes.axvline(base_count - 0.5, color="tab:red")
    axes.locator_params("x", integer=True)
    axes.set(xlabel="Class, in session order")
    return encode_figure(figure)


def plot_confusion_matrix(result: MethodResult) -> str:
    counts = np.sum([draw.confusion for draw in result.draws], 0)
    percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure = Figure(figsize=(5.5, 4.6), layout="constrained")
    axes = figure.subplots()
    norm = PowerNorm(0.5, 0, 100)  # makes rare errors visible
    image = axes.imshow(percentages, cmap="Blues", norm=norm, interpolation="nearest")
    figure.colorbar(image, label="Images of the true class (%)")
    side = result.draws[0].scores.sessions[0].classes
    axes.add_patch(Rectangle((-0.5, -0.5), side, side, fill=False, color="tab:red", linewidth=0.8))
    axes.set(xlabel="Predicted class, in session order", ylabel="True class")
    return encode_figure(figure)


def plot_error_trade_off(curve: list[tuple[float, ...]], marked: list[tuple[float, ...]]) -> str:
    """Each point is an unknown rate, then the false rejection and acceptance rates in percent."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.array(curve)[:, 1:].T)
    labeled = np.full(2, np.inf)
    for rate, *position in marked:
        axes.plot(*position, "o", color="C0", clip_on=False)
        if np.abs(position - labeled).max() > 5:  # so that labels do not overlap
            labeled = np.array(position)
            axes.annotate(
                f"{rate:g}", (position[0], position[1]), (6, 2), textcoords="offset points"
            )
    axes.set(xlabel="False rejection rate (%)", ylabel="False acceptance rate (%)")
    axes.set(xlim=(0, 100), ylim=(0, 105), title="Marked by --unknown-rate")
    axes.grid(alpha=0.3)
    return encode_figure(figure)


def assign_styles(comparison: Comparison) -> Iterator[tuple[MethodResult, dict[str, Any]]]:
    """Give each method the same color and marker in every chart. Controls are black and hollow."""
    method_styles = cycle(product("os^Dv", (f"C{index}" for index in range(10))))
    control_styles = cycle(product("os^Dv", ["black"]))
    for result in comparison.methods:
        marker, color = next(method_styles if result.control else control_styles)
        label = escape_label(result.method)
        style = {"marker": marker, "color": color, "label": label, "capsize": 2}
        yield result, style | {"markerfacecolor": color if result.control else "white"}


def escape_label(text: str, width: int = 34) -> str:
    """Wrap `text`, and keep matplotlib from reading it as a formula."""
    return textwrap.fill(text, width).replace("$", r"\$")


def _encode_with_legend(figure: Figure) -> str:
    figure.axes[0].grid(alpha=0.3)
    if figure.axes[0].containers:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return encode_figure(figure)


def render_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=130)
    return buffer.getvalue()


def encode_figure(figure: Figure) -> str:
    return encode_data_url(render_figure(figure, "png"), "png")
