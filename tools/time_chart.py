"""Plot the README's chart of accuracy against training time, from the table in docs/results.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
ROW_PATTERN = r"^\| `?(\w+)`? \| (\d+) \| [\d.]+ \| \*\*([\d.]+)\*\* \|"
PUBLISHED_ACCURACIES = {
    "ERDIL": 48.23,
    "NC-FSCIL": 56.11,
    "Flexi-FSCIL": 59.78,
    "SMP, pretrained": 88.45,
}


def main() -> None:
    page = (DOCS_DIRECTORY / "results.md").read_text(encoding="utf-8")
    points = {
        config: (int(minutes), float(accuracy))
        for config, minutes, accuracy in re.findall(ROW_PATTERN, page, re.MULTILINE)
    }
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, accuracy in PUBLISHED_ACCURACIES.items():
        axes.axhline(accuracy, color="0.6", linewidth=0.8, linestyle="--")
        axes.text(315, accuracy, f"{method} (published)", va="center", color="0.4", size=8)
    from_scratch_points = [point for config, point in points.items() if config != "pretrained"]
    axes.plot(*zip(*from_scratch_points, strict=True), color="C0")
    for config, point in points.items():
        color = "C1" if config == "pretrained" else "C0"
        axes.plot(*point, "o", color=color)
        label = axes.annotate(config, point, (5, -12), textcoords="offset points", color=color)
        label.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 0})
    ticks = [5, 10, 20, 50, 100, 200]
    axes.set(xscale="log", xlim=(5, 300), ylim=(42, 94))
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set(xlabel="CPU core-minutes", ylabel="CIFAR-100, last session (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS_DIRECTORY / "accuracy-and-time.png", dpi=110)


if __name__ == "__main__":
    main()
