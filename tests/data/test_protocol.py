"""--base-classes, --ways, --shots and --class-seed."""

from pathlib import Path

import pytest
import torch

import composite
from composite.data.dataset import Dataset
from composite.data.protocol import Protocol
from composite.data.splits import measure_protocol
from composite.errors import SettingsError
from support.images import CLASS_NAMES, write_dataset


def list_classes(split, dataset):
    return [dataset.train.labels[rows].unique().tolist() for rows in split.sessions]


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize(("base", "ways", "shots"), [(2, 4, 1), (4, 3, 7), (9, 1, 2)])
def test_sessions_have_requested_sizes(digits, base, ways, shots, validate):
    split = digits.create_split(None, 0, validate, Protocol(base, ways, shots, class_seed=base))
    classes = list_classes(split, digits)
    assert list(map(len, classes)) == [base] + [ways] * ((10 - base) // ways)
    assert sorted(label for group in classes for label in group) == list(range(10))
    for rows in split.sessions[1:]:
        assert digits.train.labels[rows].unique(return_counts=True)[1].tolist() == [shots] * ways
    assert measure_protocol(split, digits.train) == Protocol(base, ways, shots)


def test_class_order_depends_on_class_seed_only(digits):
    def list_order(seed, class_seed):
        return list_classes(
            digits.create_split(None, seed, False, Protocol(class_seed=class_seed)), digits
        )

    assert list_order(0, 0) == list_order(1, 0) != list_order(0, 1)
    assert list_order(0, 0) != list_order(0, None) == [[0, 1, 2, 3, 4, 5], [6, 7], [8, 9]]


def test_directory_has_same_test_images_for_every_seed():
    write_dataset("photos", dict.fromkeys(CLASS_NAMES, 10))
    dataset = Dataset("photos")
    first, second = (
        dataset.create_split(None, s, False, Protocol(ways=1, shots=2)) for s in (0, 1)
    )
    assert first.test.equal(second.test)
    assert first.compute_hash() != second.compute_hash()
    assert len(first.test) == 2 * len(CLASS_NAMES)
    assert not torch.isin(first.test, torch.cat(first.sessions + second.sessions)).any()


@pytest.mark.parametrize("command", ["train", "benchmark"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--base-classes 10", "leaves none of the 10 classes"),
        ("--base-classes 1", "at least 2"),
        ("--ways 3", "--ways one of: 1, 2, 4"),
        ("--ways 8", "--ways one of: 1, 2, 4"),
        ("--shots 0", "at least 1"),
        ("--shots 500", "needs 500"),
        ("--class-seed 0 --splits lists", "Omit either"),
    ],
)
def test_impossible_protocol_is_rejected_before_training(run_cli, command, options, message):
    methods = ["--method", "frozen"]
    result = run_cli(command, "--dataset", "digits", *methods, *options.split(), status=1)
    assert message in result.stderr
    assert not Path("runs").exists()


def test_resume_accepts_only_recorded_protocol(train_digits):
    options = {"base_classes": 4, "ways": 3, "shots": 1, "class_seed": 7}
    model = train_digits({"base.epochs": 1}, method="frozen", **options)
    assert [session.classes for session in composite.evaluate(model).sessions] == [4, 7, 10]
    composite.train(resume=True, ways=3, class_seed=7, verbose=False)
    for changes in ({"shots": 5}, {"class_seed": 8}):
        with pytest.raises(SettingsError, match="was started with"):
            composite.train(resume=True, verbose=False, **changes)
