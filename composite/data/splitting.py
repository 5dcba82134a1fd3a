"""`composite split`: session lists for a directory or a label file."""

from pathlib import Path

from composite.data.dataset import PathLike
from composite.data.layout import read_layout
from composite.data.partition import (
    DEFAULT_BASE_SHARE,
    DEFAULT_SHOTS,
    DEFAULT_TEST_SHARE,
    DEFAULT_WAYS,
    partition_images,
)
from composite.data.split_files import write_split_files
from composite.data.splits import Split, order_classes, sample_sessions
from composite.errors import SettingsError
from composite.runtime.progress import print_status


def split(
    folder: PathLike,
    out: PathLike = "splits",
    *,
    base_classes: int | None = None,
    ways: int = DEFAULT_WAYS,
    shots: int = DEFAULT_SHOTS,
    test_share: float = DEFAULT_TEST_SHARE,
    seed: int = 0,
    verbose: bool = False,
) -> Split:
    """Write session lists for the data set in `folder` to the directory `out`.

    `base_classes` defaults to 60% of the classes. Each increment has `ways` classes of `shots`
    images. The test images are the test split, or else a validation split that has every class, or
    else the fraction `test_share` of each class. Copies of one image are never on both sides.
    `verbose` prints what was skipped.
    """
    if min(ways, shots) < 1 or not 0 < test_share < 1:
        raise SettingsError("ways and shots must be at least 1, and test_share between 0 and 1.")
    layout = read_layout(Path(folder))
    images, is_train, is_test = partition_images(layout, test_share, seed)
    class_count = len(images.classes)
    for note in layout.notes:
        print_status(note, verbose)
    classes = order_classes(class_count, seed)
    base_count = round(DEFAULT_BASE_SHARE * class_count) if base_classes is None else base_classes
    sessions = sample_sessions(images, classes, is_train, base_count, ways, shots, seed)
    result = Split(sessions, test=is_test.nonzero()[:, 0])
    write_split_files(Path(out), result, images)
    return result
