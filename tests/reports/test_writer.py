"""The output files of a comparison."""

import csv
import json
import re
from pathlib import Path
from statistics import fmean, stdev

import pytest
from scipy.stats import ttest_1samp

import composite
from composite.reports.writer import write_reports
from support import SHORT_SCHEDULE


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def comparison(output_directory, trained_model):
    return composite.benchmark(
        "digits",
        ["erdil-star", "erl++", "finetune:draws=1"],
        draws=2,
        out=output_directory,
        model=trained_model.directory,
        settings=SHORT_SCHEDULE,
        verbose=False,
    )


def test_reports_agree_across_formats(comparison, output_directory):
    accuracies = {r.method: [draw.scores.accuracy for draw in r.draws] for r in comparison.methods}
    expected, control = accuracies["erdil-star"], accuracies["frozen"]
    cell = f"{fmean(expected):.2f} ± {stdev(expected):.2f}"
    saved = json.loads((output_directory / "results.json").read_text())["methods"][0]
    assert saved["summary"]["gain"]["mean"] == pytest.approx(fmean(expected) - fmean(control))
    assert cell in (output_directory / "table.md").read_text("utf-8")
    assert cell.replace("±", r"$\pm$") in (output_directory / "table.tex").read_text()
    with (output_directory / "results.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["session"] == "3"]
    assert [float(row["accuracy"]) for row in rows[:2]] == expected
    confusion = saved["draws"][0]["confusion"]
    assert [sum(row) for row in confusion] == [50] * 10
    assert sum(confusion[i][i] for i in range(10)) / 5 == pytest.approx(expected[0])

    page = (output_directory / "report.html").read_text("utf-8")
    assert cell in page
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * (5 + 5)


def test_reports_escape_method_name(comparison, tmp_path):
    result = comparison.methods[0].model_copy(update={"method": r"=<b>|$\x_1$"})
    write_reports(comparison.model_copy(update={"methods": [result]}), tmp_path)
    assert "<b>" not in Path("report.html").read_text("utf-8")
    assert "\n'=<b>" in Path("results.csv").read_text()
    assert r"=\<b>\|$\\x_1$" in Path("table.md").read_text("utf-8")
    assert r"\$\textbackslash{}x\_1\$" in Path("table.tex").read_text()


@pytest.mark.parametrize(
    ("base_seeds", "samples"), [([0, 0, 0, 0], [1, 3, 4, 8]), ([0, 0, 1, 1], [2, 6])]
)
def test_gain_interval_treats_base_network_as_one_sample(comparison, base_seeds, samples):
    result = comparison.methods[0]
    draws = [result.draws[0].model_copy(update={"base_seed": seed}) for seed in base_seeds]
    result = result.model_copy(update={"draws": draws, "gains": [1, 3, 4, 8]})
    assert result.gain_interval == pytest.approx(ttest_1samp(samples, 0).confidence_interval())
