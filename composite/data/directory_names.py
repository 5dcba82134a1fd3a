"""Directory names that describe a data set's structure, and not a class."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "holdout", "heldout"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled", "inference"), "unlabeled"),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions"), "unlabeled"),
}
_IMAGE_WORDS = {"images", "imgs", "img", "jpegimages"}
_CONTAINER_WORDS = _IMAGE_WORDS | {
    *("image", "photos", "pictures", "pics", "jpg", "jpeg", "png", "files", "samples"),
    *("data", "dataset", "set", "split", "dir", "folder", "list", "archive"),
}
_BATCH_WORDS = {
    *("more", "extra", "extras", "additional", "additions", "add", "my", "dcim", "tmp", "temp"),
    *("downloads", "uploads", "upload", "export", "update", "updates"),
}
_QUALIFIER_WORDS = {  # of a batch, but also of a class: car/new and car/old
    *("new", "newer", "old", "raw", "fresh", "camera"),
    *("original", "originals", "augmented", "edited", "cropped"),
}
_VERSION_WORDS = {"grayscale", "greyscale", "segmented", "augmented", "resized", "preprocessed"}
_ANNOTATION_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations", "segmentation"),
    *("segmentations", "trimaps", "gt", "groundtruth", "truth", "thumbnails"),
}
_BATCH_PATTERN = re.compile(
    r"batch|(batch|session|shoot|chunk|shard|roll|fold)([\W_]*\d+|[\W_]+[a-z])"
    r"|(19|20)\d\d([\W_]?[01]\d([\W_]?[0-3]\d)?)|\d{3}(canon|apple|nikon|msdcf|andro|media|gopro)"
)
_FOLD_PATTERN = re.compile(r"(fold|split|cv|seed|run)[\W_]*\d+")
_NUMBERED_PATTERN = re.compile(r"(part|day|week|take|round|v)?[\W_]*\d+")


@lru_cache(4096)
def parse_split_name(name: str) -> tuple[str, str] | None:
    """Return the split that `name` mentions, and its other words: ("train", "seg") for seg_train.

    The split is train, val, test or unlabeled. Digits and words such as "set" are ignored.
    """
    words = [word for word in _split_words(name) if word not in _CONTAINER_WORDS]
    words = [re.sub(r"(?<=.)(set|data|images)$", "", word) for word in words]
    if "".join(words) in _SPLITS:  # hold_out
        return _SPLITS["".join(words)], ""
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    context = " ".join(word for word in words if word not in _SPLITS)
    return (splits.pop(), context) if len(splits) == 1 else None


def get_split(name: str) -> str | None:
    """Return the split that `name` denotes with no other words, such as "test" for TestSet."""
    split, context = parse_split_name(name) or (None, "")
    return None if context else split


def find_paired_splits(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each of `names` that denotes one, alone or as seg_train with seg_test."""
    parsed = {name: result for name in names if (result := parse_split_name(name))}
    split_counts = Counter(context for _, context in set(parsed.values()))
    return {
        name: split
        for name, (split, context) in parsed.items()
        if not context or split_counts[context] > 1
    }


def is_image_container(name: str) -> bool:
    return "".join(_split_words(name)) in _IMAGE_WORDS


def is_annotation_name(name: str) -> bool:
    return not _ANNOTATION_WORDS.isdisjoint(_split_words(name))


def is_version_name(name: str) -> bool:
    """Return whether `name` is that of a processed version of a data set, such as grayscale."""
    return not _VERSION_WORDS.isdisjoint(_split_words(name))


def is_fold_name(name: str) -> bool:
    return bool(_FOLD_PATTERN.fullmatch(name.lower()))


@lru_cache(4096)
def is_generic_name(name: str) -> bool:
    """Return whether `name` says nothing about the content: more-photos, batch-2 or a date."""
    words = set(_split_words(name))
    if words & _CONTAINER_WORDS:
        words -= {"new", "newer", "old", "raw"}
    is_generic = bool(words) and words <= _CONTAINER_WORDS | _BATCH_WORDS
    return is_generic or bool(_BATCH_PATTERN.fullmatch(name.lower()) or get_split(name))


def is_possible_batch_name(name: str) -> bool:
    """Return whether `name` is generic, or can be that of either a batch or a class: new, day-2."""
    words = set(_split_words(name))
    is_qualifier = bool(words) and words <= _CONTAINER_WORDS | _BATCH_WORDS | _QUALIFIER_WORDS
    return is_qualifier or is_generic_name(name) or bool(_NUMBERED_PATTERN.fullmatch(name.lower()))


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
