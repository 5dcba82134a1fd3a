"""The code of docs/experiments.md, and the files that its commands write."""

import csv
import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from statistics import fmean
from unittest.mock import MagicMock

import pytest
from scipy.stats import ttest_rel

from composite.runtime.records import read_log
from support import PROJECT_DIRECTORY
from support.registries import restore_registries

PAGE = (PROJECT_DIRECTORY / "docs" / "experiments.md").read_text("utf-8")
PLUGIN, TABLE_SCRIPT, TENSORBOARD_SCRIPT = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
SWEEP_COMMAND, TABLE_COMMAND = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def run_command(run_cli):
    Path("hinge.py").write_text(PLUGIN)
    with restore_registries():
        yield lambda command: run_cli(*shlex.split(command.replace("\\\n", ""))[1:])


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_script(source):
    Path("script.py").write_text(source)
    runpy.run_path("script.py")


def test_sweep_passes_each_value_to_term_on_one_base_network(run_command):
    run_command(SWEEP_COMMAND)

    labels = json.loads(Path("tuning/results.json").read_text())["sweep"]["series"]["mine"]
    log = read_log(Path("tuning"))
    strict, tolerant = (
        sum(r["terms"].get("hinge", 0) for r in log if r["method"] == labels[value])
        for value in ("0", "0.1")
    )
    assert strict > tolerant
    assert len(list(Path("tuning/finished-work").glob("base-*"))) == 1
    assert Path("tuning/sweep.pdf").read_bytes().startswith(b"%PDF")


def test_table_agrees_with_predictions(run_command, capsys):
    run_command(TABLE_COMMAND)
    run_script(TABLE_SCRIPT)

    mine, teen, control = json.loads(Path("paper/results.json").read_text())["methods"]
    assert [draw["base_seed"] for draw in mine["draws"]] == [0, 1000]
    assert len(list(Path("paper/finished-work").glob("base-*"))) == 2
    assert mine["settings"]["increment"]["loss"]["options"] == {"hinge": {"tolerance": 0}}
    assert teen["settings"]["increment"]["loss"]["options"] == {}
    rows = read_rows("predictions.csv")

    def compute_accuracy(session, **filters):
        group = [r for r in rows if r[f"session_{session}"] and filters.items() <= r.items()]
        return 100 * fmean(row[f"session_{session}"] == row["label"] for row in group)

    first, last, control_last = (
        [compute_accuracy(session, method=method, seed=seed) for seed in ("0", "1000")]
        for session, method in [(1, "teen"), (3, "teen"), (3, control["method"])]
    )
    interval = ttest_rel(last, control_last).confidence_interval()
    assert teen["gain_interval"] == pytest.approx(interval)
    assert teen["summary"]["performance_drop"]["mean"] == pytest.approx(fmean(first) - fmean(last))
    classes = read_rows("paper/classes.csv")
    assert [row["session"] for row in classes] == list("1111222333")
    for row in classes:
        assert float(row["teen"]) == pytest.approx(
            compute_accuracy(3, method="teen", label=row["class"])
        )
    assert f"{interval.low:.2f} to {interval.high:.2f}" in Path("paper/table.tex").read_text()
    assert f"teen & ${fmean(last):.1f} \\pm" in capsys.readouterr().out


def test_tensorboard_script_forwards_log(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", module := MagicMock())
    run_script(TENSORBOARD_SCRIPT)
    calls = module.SummaryWriter().__enter__().add_scalars.call_args_list
    (directory,) = Path("runs").iterdir()
    assert [call.args[1] for call in calls] == [record["terms"] for record in read_log(directory)]
    assert calls[-1].args[::2] == ("increment/3", 50)
