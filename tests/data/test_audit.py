"""The check of a benchmark's splits, and its result in each command and report file."""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from PIL import Image

import composite
from composite.data.audit import SplitAudit, audit_splits, merge_audits
from composite.data.sources import LabeledImages
from composite.errors import DataError
from support.images import write_dataset

OPTIONS = [
    *("--dataset", "set", "--splits", "lists", "--method", "frozen", "--backbone", "convnet-tiny"),
    *("--set", "image_size=16", "--set", "base.epochs=1", "--set", "network.projector=[8]"),
]
EXPECTED_AUDIT = {
    "session_images": [11, 4],
    "session_classes": [2, 2],
    "test_images": 9,
    "overlapping_images": 3,
    "unscored_classes": ["<ice>"],
    "untrained_classes": ["kale"],
}
EXPECTED_LINES = [
    "Training images by session: 11 + 4, in 2 + 2 classes",
    "Scored images: 9, of which 3 are copies of training images",
    "Classes without a scored image: <ice>",
    "Classes in no session, not scored: kale",
]


def create_images(**indices_by_class):
    """Return labeled images, of which those with the same index are identical."""
    pool = torch.randint(256, (20, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()
    groups = list(indices_by_class.values())
    labels = torch.tensor([label for label, group in enumerate(groups) for _ in group])
    rows = [index for group in groups for index in group]
    return LabeledImages(pool[rows], labels, tuple(indices_by_class))


@pytest.fixture
def flawed_split():
    """Write set/ and lists/, whose audit is `EXPECTED_AUDIT`."""
    sessions = [{"apple": 6, "bean": 5}, {"fig": 2, "<ice>": 2}]
    Path("lists").mkdir()
    for number, counts in enumerate(sessions, 1):
        write_dataset("set", counts)
        lines = [f"{name}/{index}.png" for name, count in counts.items() for index in range(count)]
        Path(f"lists/session_{number}.txt").write_text("\n".join(lines))
    write_dataset("set", dict.fromkeys(["apple", "bean", "fig", "kale"], 2), start=50)
    shutil.copy("set/apple/0.png", "set/apple/50-exact.png")
    shutil.copy("set/apple/1.png", "set/kale/50-unscored.png")
    with Image.open("set/bean/0.png") as image:
        image.save("set/bean/50-encoded.jpg", quality=95, subsampling=0)
    with Image.open("set/fig/0.png") as image:
        image.resize((128, 96), Image.Resampling.NEAREST).save("set/apple/50-mislabeled.bmp")
    lines = [path.relative_to("set").as_posix() for path in Path("set").glob("*/5[01]*")]
    Path("lists/test.txt").write_text("\n".join(lines))


def test_audit_counts_overlap_of_each_draw():
    base = create_images(a=[0, 1, 2], b=[3, 4])
    draws = [[create_images(c=[5]), create_images(d=[6, 7])] for _ in range(2)]
    draws[1][0] = create_images(c=[11])
    test = create_images(a=[10, 0, 0], c=[11, 12], e=[3])

    audits = audit_splits(base, draws, test)

    expected = [SplitAudit((5, 1, 2), (2, 1, 1), 5, n, ("b", "d"), ("e",)) for n in (2, 3)]
    assert audits == expected
    assert merge_audits(audits) == expected[1]


def test_audit_rejects_split_without_base_test_image():
    with pytest.raises(DataError, match="No base class has a test image"):
        audit_splits(create_images(a=[0], b=[1]), [[create_images(c=[2])]], create_images(c=[3]))


def test_audit_finds_no_defect_in_digits(trained_model):
    assert trained_model.run.record.audit == SplitAudit((783, 10, 10), (6, 2, 2), 500, 0, (), ())


def test_train_and_eval_print_audit(flawed_split, run_cli):
    training = run_cli("train", *OPTIONS)
    assert training.stderr.splitlines()[:4] == EXPECTED_LINES
    assert training.stdout.splitlines()[-5:-1] == EXPECTED_LINES
    assert run_cli("eval").stdout == training.stdout
    assert json.loads(run_cli("eval", "--json").stdout)["audit"] == EXPECTED_AUDIT
    assert json.loads(json.dumps(asdict(composite.load().run.record.audit))) == EXPECTED_AUDIT


def test_benchmark_writes_audit_to_every_report(flawed_split, run_cli):
    result = run_cli("benchmark", *OPTIONS, "--draws", 2, "--out", "out")

    assert result.stderr.splitlines()[:4] == result.stdout.splitlines()[-4:] == EXPECTED_LINES
    texts = {path.name: path.read_text("utf-8") for path in Path("out").glob("*.*")}
    assert json.loads(texts["results.json"])["audit"] == EXPECTED_AUDIT
    for line in EXPECTED_LINES:
        assert f"- {line}\n".replace("<", r"\<") in texts["table.md"]
        assert f"% {line}\n" in texts["table.tex"]
        assert line.replace("<ice>", "&lt;ice&gt;") in texts["report.html"]
    rows = list(csv.reader(texts["results.csv"].splitlines()))
    assert rows[0][-6:-1] == [key for key in EXPECTED_AUDIT if key != "session_classes"]
    expected = [[count, "9", "3", "<ice>", "kale"] for count in ("11", "4")] * 2
    assert [row[-6:-1] for row in rows[1:]] == expected
