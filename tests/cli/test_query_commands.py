"""The commands predict, eval and info."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.images import write_dataset


@pytest.fixture
def image_directory(test_images):
    """A directory with one test image each of the digits 0 and 6."""
    Path("digits").mkdir()
    for digit in (0, 6):
        pixels = test_images.pixels[test_images.labels == digit][0, 0]
        Image.fromarray(pixels.numpy()).resize((64, 64)).save(f"digits/{digit}.png")
    return Path("digits")


def test_predict_continues_after_unreadable_file(run_cli, model_directory, image_directory):
    (image_directory / "3.png").write_text("not an image")
    result = run_cli("predict", image_directory, "absent.png", "--top-k", 2, "--json", status=1)
    zero, corrupt, six, absent = map(json.loads, result.stdout.splitlines())
    assert (zero["path"], zero["label"], six["label"]) == (str(image_directory / "0.png"), "0", "6")
    assert 1 >= zero["score"] > zero["matches"][1]["score"] >= 0
    assert len(zero["matches"]) == 2
    assert set(corrupt) == set(absent) == {"path", "error"}


def test_predict_escapes_control_characters_in_paths(run_cli, model_directory, image_directory):
    (image_directory / "0.png").rename(image_directory / "0\n\x1b[2J.png")
    lines = run_cli("predict", image_directory).stdout.splitlines()
    assert [line.split("\t")[1][0] for line in lines] == ["0", "6"]
    assert "\x1b" not in lines[0]


def test_predict_rejects_directory_without_images(run_cli, model_directory):
    Path("empty").mkdir()
    assert "no images in empty" in run_cli("predict", "empty", status=1).stderr


def test_predict_agrees_across_text_json_and_csv(run_cli, photo_model):
    write_dataset("queries", {"=hop": 2, "kale": 2}, start=50)
    Path("queries/z.jpg").touch()
    text, json_lines, csv_text = (
        run_cli("predict", "queries", "--top-k", 99, "--unknown-rate", 0.02, *flag, status=1).stdout
        for flag in ([], ["--json"], ["--csv"])
    )
    records = list(map(json.loads, json_lines.splitlines()))
    assert [record.get("label") for record in records] == ["=hop", "=hop", None, None, None]
    assert [line.split("\t")[1][:9] for line in text.splitlines()][1:4:2] == ["=hop", "(unknown)"]
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert [row["label"] for row in rows] == ["'=hop", "'=hop", "", "", ""]
    assert float(rows[0]["score_10"]) == records[0]["matches"][9]["score"]
    assert "corrupt" in rows[4]["error"]


def test_eval_reproduces_scores_of_train(run_cli):
    training = run_cli("train", "--dataset", "digits", "--json")
    scores = json.loads(training.stdout)
    assert "left" in training.stderr  # the progress bar's remaining time
    assert json.loads(run_cli("eval", "--classifier", "ncm", "--json").stdout) == scores
    assert scores["accuracy"] > 80
    assert scores["sessions"][-1]["novel"] > 70
    assert {"mean", "mean_harmonic"} < set(scores)
    assert list(scores["sessions"][0]) == ["classes", "accuracy", "base", "novel", "harmonic"]

    rows = [line.split() for line in run_cli("eval").stdout.splitlines()]
    assert rows[1] == ["Session", "Classes", "All", "Base", "Novel", "Harmonic"]
    assert rows[4][:3] == ["3", "10", f"{scores['accuracy']:.2f}"]

    softmax_scores = json.loads(run_cli("eval", "--classifier", "softmax", "--json").stdout)
    assert softmax_scores["sessions"] != scores["sessions"]


def test_eval_matches_classes_by_name_and_agrees_with_predict(run_cli, photo_model):
    write_dataset("queries", {"jam": 6, "<ice>": 6, "kale": 5}, start=50)
    Path("queries/<ice>/50.png").rename("queries/jam/mislabeled.png")
    shutil.copy("photos/jam/0.png", "queries/jam")
    known = photo_model.predict("queries/jam") + photo_model.predict("queries/<ice>")
    unknown = photo_model.predict("queries/kale")

    result = json.loads(run_cli("eval", "--dataset", "queries", "--json").stdout)

    assert result["accuracy"] == pytest.approx(100 * 12 / 13)
    assert result["per_class"]["jam"]["accuracy"] == pytest.approx(100 * 7 / 8)
    assert result["per_class"]["kale"]["accuracy"] is None
    assert result["confusions"] == [{"label": "jam", "taken_for": "<ice>", "photos": 1}]
    assert result["known_turned_away"] == 100 * sum(p["label"] is None for p in known) / 13
    assert result["unknown_named"] == 100 * sum(p["label"] is not None for p in unknown) / 5
    assert result["already_learned"] == 1
    page = Path(result["report"]).read_text("utf-8")
    assert "mislabeled.png" in page
    assert "&lt;ice&gt;" in page
    assert "<ice>" not in page
    assert "no thumbnail" not in page
    assert "Accuracy 92.31%" in run_cli("eval", "--dataset", "queries").stdout

    shutil.rmtree("cache")
    run_cli("eval", "--dataset", "queries", "--report", "page.html")
    assert "no thumbnail" in Path("page.html").read_text("utf-8")


def test_eval_cross_validates_photo_model_without_dataset(run_cli, photo_model):
    result = json.loads(run_cli("eval", "--json").stdout)
    assert result["cross_validated"]
    assert result["accuracy"] > 85


def test_info_lists_classes_and_counts(run_cli, model_directory):
    assert json.loads(run_cli("info", "--json").stdout)["classes"] == list("0123456789")
    assert "8 (5), 9 (5)" in run_cli("info", "--model", model_directory).stdout


def test_info_defaults_to_newest_finished_model(run_cli, model_directory, train_digits):
    newest = train_digits(seed=1)
    assert newest.directory.name == "digits-2"
    result = run_cli("info", "--json")
    assert json.loads(result.stdout)["settings"]["seed"] == 1
    assert "digits-2" in result.stderr
    assert "Select one with --model" in run_cli("train", "--resume", status=1).stderr
