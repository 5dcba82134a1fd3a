"""The commands train and benchmark."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

from composite.data.benchmarks import BENCHMARKS
from support.images import write_dataset


def test_train_skips_invalid_entries_and_scores_test_split(run_cli, weights_path):
    write_dataset("set/train/fruit", {"fig": 5, "café": 5})
    write_dataset("set/train", {"jam": 5, "empty": 0, "__MACOSX": 1, ".hidden": 1})
    write_dataset("set/test", {"jam": 4, "café": 4}, start=50)
    Path("set/test/café").rename(unicodedata.normalize("NFD", "set/test/café"))
    for name in ("Thumbs.db", "notes.txt", "._0.png", "corrupt.JPG"):
        Path("set/train/jam", name).write_text("not an image")
    command = ["train", "--dataset", "set", "--backbone", weights_path, "--json"]

    result = json.loads(run_cli(*command).stdout)

    report = result["learned"]
    assert report["added"] == {"café": 5, "fig": 5, "jam": 5}
    assert [Path(file["path"]).name for file in report["unreadable"]] == ["corrupt.JPG"]
    assert any("empty has no images" in note for note in report["notes"])
    assert (result["accuracy"], result["photos"], result["cross_validated"]) == (100, 8, False)
    assert json.loads(run_cli(*command, "--validate").stdout)["cross_validated"]


def test_train_rejects_dataset_without_class_directories(run_cli, photo_model, weights_path):
    result = run_cli("train", "--dataset", "photos/fig", "--backbone", weights_path, status=1)
    assert "no class directories" in result.stderr


def test_train_never_opens_test_set_with_validate(run_cli, monkeypatch):
    digits = BENCHMARKS["digits"]

    def load_training_set(data_directory, train):
        assert train, "the test set was opened"
        return digits.load(data_directory, train)

    monkeypatch.setitem(BENCHMARKS, "digits", replace(digits, load=load_training_set))
    table = run_cli("train", "--dataset", "digits", "--validate", "--set", "base.epochs=2").stdout
    assert "held-out training images" in table
    assert run_cli("eval").stdout == table


def test_benchmark_prints_only_results_with_json_and_records_notes(run_cli):
    method = "erl:network.projector=[16,8]"
    options = ["--method", f"{method},frozen", "--set", "base.epochs=1", "--draws", 1, "--json"]
    options += ["--set", "classifier=ncm"]
    result = run_cli("benchmark", "--dataset", "digits", *options)
    output = json.loads(result.stdout)
    assert [row["method"] for row in output["methods"]] == [method, "frozen"]
    assert output == json.loads(Path("runs/benchmark-digits/results.json").read_text())
    note = f"--config or --set overrides these settings of {method}: classifier"
    assert output["notes"] == [note]
    assert note in result.stderr
    for name in "report.html", "table.tex":
        assert note in Path("runs/benchmark-digits", name).read_text("utf-8")
