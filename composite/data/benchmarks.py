"""The registry of benchmarks, and their loaders."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from composite.data.collection import Collection
from composite.data.text import read_lines
from composite.errors import DataError, get_registered


@dataclass(frozen=True)
class Benchmark:
    """`load(data_directory, train)` opens and returns only the training or only the test set.

    `recipe` names the data set whose config and [for.NAME] tables apply, so that a copy keeps them.
    """

    load: Callable[[Path, bool], Collection]
    base_classes: int
    ways: int
    shots: int
    held_out: int = 50  # training images per class that --validate scores
    recipe: str | None = None


def get_recipe_name(dataset: str | None) -> str | None:
    """Return the `recipe` of `dataset`. The default is the first benchmark with the same loader."""
    if not (benchmark := BENCHMARKS.get(dataset or "")):
        return dataset
    original = next(name for name, other in BENCHMARKS.items() if other.load is benchmark.load)
    recipe = benchmark.recipe or BENCHMARKS[original].recipe or original
    get_registered(BENCHMARKS, recipe, "recipe")
    return recipe


def _load_cifar100(data_directory: Path, train: bool) -> Collection:
    """Load Alex Krizhevsky's CIFAR-100. torchvision verifies each file before unpickling it."""
    from torchvision.datasets import CIFAR100  # slow to import

    class SingleSplit(CIFAR100):  # type: ignore[misc]
        """The parent class would read both splits to verify them."""

        train_list = CIFAR100.train_list if train else []
        test_list = [] if train else CIFAR100.test_list

    root = _resolve_root(data_directory, CIFAR100.base_folder)
    is_unpacked = root.exists()
    try:
        dataset = SingleSplit(root.parent, train=train, download=not is_unpacked)
    except (OSError, RuntimeError) as error:
        cause = f"CIFAR-100 is not in {root.parent}, and downloading it failed ({error})"
        if is_unpacked:
            path = root / ("train" if train else "test")
            cause = f"{path} or the file 'meta' beside it is missing or corrupt"
        raise DataError(
            f"{cause}. Unpack {CIFAR100.url} in {root.parent}, "
            f"or give --data the directory that holds {root.name}."
        ) from error
    pixels = torch.from_numpy(dataset.data).permute(0, 3, 1, 2)
    return Collection(pixels, torch.tensor(dataset.targets), tuple(dataset.classes))


def _load_digits(data_directory: Path, train: bool) -> Collection:
    """Load the 8 x 8 digits of Alpaydin and Kaynak. Each class's last 50 are the test set."""
    from sklearn.datasets import load_digits  # slow to import

    digits = load_digits()
    gray = torch.from_numpy(digits.images * 255 / 16).round().to(torch.uint8)
    labels = torch.from_numpy(digits.target).long()
    is_test = torch.zeros(len(labels), dtype=torch.bool)
    for label in range(10):
        is_test[(labels == label).nonzero()[-50:]] = True
    mask = is_test != train
    return Collection(gray[mask, None].repeat(1, 3, 1, 1), labels[mask], tuple("0123456789"))


def _load_mini_imagenet(data_directory: Path, train: bool) -> Collection:
    """Load Vinyals et al.'s miniImageNet in CEC's layout, with classes in the listed order."""
    root = _resolve_root(data_directory, "miniimagenet")
    layout = "images/, and split/train.csv and test.csv with a header and rows of filename,label"
    with _explain_layout_errors(f"miniImageNet is not downloadable. {root} must hold {layout}."):
        lines = read_lines(root / "split" / ("train.csv" if train else "test.csv"))
        rows = list(csv.reader(line for _, line in lines[1:]))
        return _collect_files([(root / "images" / file, name.strip()) for file, name in rows])


def _load_cub200(data_directory: Path, train: bool) -> Collection:
    """Load Caltech-UCSD Birds-200-2011 (Wah et al.) in the layout of its archive."""
    root = _resolve_root(data_directory, "CUB_200_2011")
    with _explain_layout_errors(f"Unpack Caltech's CUB_200_2011.tgz in {root.parent}."):
        names, labels, files, is_train = (
            dict(line.split(maxsplit=1) for _, line in read_lines(root / f"{name}.txt"))
            for name in ("classes", "image_class_labels", "images", "train_test_split")
        )
        ids = [i for i in files if bool(int(is_train[i])) == train]
        ids.sort(key=lambda i: (int(labels[i]), int(i)))
        return _collect_files([(root / "images" / files[i], names[labels[i]]) for i in ids])


def _collect_files(files: list[tuple[Path, str]]) -> Collection:
    """Collect (path, class name) pairs, under the names CLASS/FILE that session lists end in."""
    paths, class_names = zip(*files, strict=True)
    indices = {name: index for index, name in enumerate(dict.fromkeys(class_names))}
    labels = torch.tensor([indices[name] for name in class_names])
    return Collection(paths, labels, tuple(indices), tuple(f"{c}/{p.name}" for p, c in files))


def _resolve_root(data_directory: Path, name: str) -> Path:
    """--data can be the data set's directory `name`, or its parent."""
    return data_directory if data_directory.name == name else data_directory / name


@contextmanager
def _explain_layout_errors(fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. {fix}") from error
    except (KeyError, ValueError) as error:
        raise DataError(f"A list of the data set's images is malformed. {fix}") from error


BENCHMARKS: dict[str, Benchmark] = {
    "cifar100": Benchmark(_load_cifar100, base_classes=60, ways=5, shots=5, recipe="cifar100"),
    "mini-imagenet": Benchmark(_load_mini_imagenet, 60, ways=5, shots=5, recipe="mini-imagenet"),
    "cub200": Benchmark(_load_cub200, 100, ways=10, shots=5, held_out=5, recipe="cub200"),
    "digits": Benchmark(_load_digits, base_classes=6, ways=2, shots=5, recipe="digits"),
}
