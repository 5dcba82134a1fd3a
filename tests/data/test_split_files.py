"""Reading and validation of session lists."""

from pathlib import Path

import pytest
import torch

from composite.errors import DataError


@pytest.fixture
def split(digits):
    return digits.create_split(None, 3, validate=False)


@pytest.fixture
def split_directory(split):
    directory = Path("lists")
    directory.mkdir()
    for number, rows in enumerate(split.sessions, 1):
        (directory / f"session_{number}.txt").write_text("".join(f"{row}\n" for row in rows))
    return directory


def test_train_uses_session_lists(train_digits, split_directory, split):
    assert train_digits(splits=split_directory).run.record.split_hash == split.compute_hash()


def test_holdout_is_disjoint_from_listed_sessions(split_directory, split, digits):
    actual = digits.create_split(split_directory, 0, validate=True)
    assert len(actual.held_out) == 500
    assert not torch.isin(actual.held_out, torch.cat(actual.sessions)).any()
    assert torch.cat(actual.sessions[1:]).equal(torch.cat(split.sessions[1:]))


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " \t\n\n"),
        lambda text: "\n".join(reversed(text.split())),
    ],
    ids=["crlf", "bom", "whitespace", "reversed"],
)
def test_split_is_invariant_to_list_formatting(split_directory, split, digits, reformat):
    for path in split_directory.iterdir():
        path.write_bytes(reformat(path.read_text()).encode())
    actual = digits.create_split(split_directory, 0, validate=False)
    assert actual.compute_hash() == split.compute_hash()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: b"", "is empty"),
        (lambda text: text + b"cat.png\n", "line 11: 'cat.png' is not an index"),
        (lambda text: text + b"-1\n", "line 11"),
        (lambda text: text + b"1297\n", "from 0 to 1296"),
        (lambda text: text + text, "line 11: image .* is on line 1 too"),
        (lambda text: text + b"0\n", "a class of session_1.txt"),
        (lambda text: text.split(b"\n", 1)[1], "same number of shots"),
        (lambda text: text.decode().encode("utf-16"), "UTF-8"),
    ],
)
def test_malformed_list_fails_before_training(train_digits, split_directory, corrupt, message):
    path = split_directory / "session_2.txt"
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(DataError, match=rf"session_2\.txt.*{message}"):
        train_digits(splits=split_directory)
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["session_1.txt", "session_2.txt"])
def test_train_error_names_missing_list(train_digits, split_directory, name):
    (split_directory / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        train_digits(splits=split_directory)
