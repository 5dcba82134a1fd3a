"""The layout of a data set: the split and the class path of each image."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from composite.data import directory_names as names
from composite.data.class_names import ClassPath, compute_name_key, normalize_class_name
from composite.data.images import find_image_files
from composite.data.label_files import LabeledImage, has_labels, read_label_file
from composite.data.split_lists import apply_split_lists
from composite.errors import DataError

_LABEL_FILE_NAMES = (
    *("_classes.csv", "_annotations.csv"),  # Roboflow
    *("metadata.csv", "metadata.jsonl"),  # Hugging Face
    "val_annotations.txt",  # Tiny ImageNet
)
_MAX_LABEL_FILE_DEPTH = 4
_SPLIT_PRECEDENCE = (None, "train", "val", "test", "unlabeled")  # where two are nested


@dataclass
class Layout:
    """splits: the images of each split; one that the data set does not name is "train".

    locations: the directory or file of each split. notes: on whatever was skipped or merged.
    is_class_first: a class directory contains its splits, as in apple/train.
    """

    root: Path
    splits: dict[str, list[LabeledImage]] = field(default_factory=dict)
    locations: dict[str, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_label_file: bool = False
    is_class_first: bool = False

    def select_split(self, *splits: str) -> str | None:
        """Return the first of `splits` that has images."""
        return next(filter(self.splits.__contains__, splits), None)


@dataclass
class _Node:
    """A directory that has images at some depth."""

    path: Path
    files: list[Path] = field(default_factory=list)
    children: dict[str, _Node] = field(default_factory=dict)

    def iterate_files(self) -> Iterator[Path]:
        yield from self.files
        for child in self.children.values():
            yield from child.iterate_files()

    def has_same_files(self, other: _Node) -> bool:
        """Compare the paths and the sizes of the files in the two directories' children."""
        sizes, other_sizes = (
            {
                path.relative_to(node.path): path.lstat().st_size
                for child in node.children.values()
                for path in child.iterate_files()
            }
            for node in (self, other)
        )
        return sizes == other_sizes

    def unwrap(self) -> _Node:
        """Return the first directory, from this one down, that branches or has images."""
        child, *others = self.children.values() or [self]
        return self if others or self.files or not child.children else child.unwrap()


def read_layout(root: Path) -> Layout:
    """Read the label file or the directory tree at `root`. No image is opened."""
    layout = Layout(root, has_label_file=root.is_file())
    if root.is_file():
        entries = read_label_file(root)
    else:
        tree = _build_tree(root, layout.notes)
        entries = _visit_directory(layout, tree, (), None)
        if not any(entry.split for entry in entries):
            entries, lists = apply_split_lists(_list_top_directories(tree), entries)
            layout.notes += [f"The images listed in {path} are held out." for path in lists]
    if any(entry.split == "train" for entry in entries):
        entries = _drop_unsplit_images(layout, entries)
    for entry in entries:
        layout.splits.setdefault(entry.split or "train", []).append(entry)
    for split, images in list(layout.splits.items()):
        if split == "unlabeled" or (split != "train" and not any(i.class_path for i in images)):
            count, location = len(layout.splits.pop(split)), layout.locations.pop(split, root)
            layout.notes.append(f"{count} images in {location} have no label, and were skipped.")
    return layout


def _build_tree(root: Path, notes: list[str]) -> _Node:
    if not root.is_dir():
        raise DataError(f"There is no directory or label file {root}.")
    tree, empty_directories = _Node(root), list[Path]()
    node, directories = tree, {root}
    for path in find_image_files(root, empty_directories.append):
        if path.parent != node.path:
            node = tree
            for name in path.parent.relative_to(root).parts:
                node = node.children.setdefault(name, _Node(node.path / name))
                directories.add(node.path)
        node.files.append(path)
    if not (tree.files or tree.children):
        raise DataError(f"There are no images in {root}.")
    topmost = (  # one note for a whole tree without images
        next(p for p in (path, *path.parents) if p.parent in directories)
        for path in empty_directories
    )
    notes += [f"{path} has no images, so it is not a class." for path in dict.fromkeys(topmost)]
    return tree


def _list_top_directories(tree: _Node) -> list[Path]:
    """Return the directories down to the first with several classes, and their imageless ones."""
    paths = [tree.path]
    paths += sorted(p for p in tree.path.glob("[!.]*/") if p.name not in tree.children)
    children = [n for name, n in tree.children.items() if not names.is_annotation_name(name)]
    return paths + _list_top_directories(children[0]) if len(children) == 1 else paths


def _drop_unsplit_images(layout: Layout, entries: list[LabeledImage]) -> list[LabeledImage]:
    """Drop the `entries` in no split, which are not training images if a training split exists."""
    unsplit = {e.path.parent: e.class_path for e in entries if not e.split}
    for directory, class_path in unsplit.items():
        if class_path and layout.is_class_first:
            raise DataError(
                f"The images in {directory} are in no split, but other classes have a training "
                "split. Move them into a subdirectory train, or out of the data set. If train is "
                "the name of a class, rename it."
            )
        layout.notes.append(f"The images in {directory} are in no split, and were skipped.")
    return [entry for entry in entries if entry.split]


def _visit_directory(
    layout: Layout, node: _Node, class_path: ClassPath, split: str | None
) -> list[LabeledImage]:
    """List the images under `node`, which is inside `class_path` and `split`."""
    if (labeled := _read_directory_labels(layout, node, split)) is not None:
        return [replace(entry, split=_nest_splits(split, entry.split)) for entry in labeled]
    entries = list[LabeledImage]()
    if node.children:
        entries = _visit_children(layout, node, class_path, split)
    nested = next((entry for entry in entries if entry.class_path != class_path), None)
    if nested and node.files and class_path and all(entry.split == split for entry in entries):
        name = nested.path.relative_to(node.path).parts[0]
        raise DataError(
            f"{node.path} has both images and the subdirectory {name}, which may be a class or a "
            "part of one. Move the subdirectory's images up to merge them, or move "
            f"{node.files[0].name} and the other images into a subdirectory."
        )
    return [LabeledImage(path, class_path, split) for path in node.files] + entries


def _visit_children(
    layout: Layout, node: _Node, class_path: ClassPath, split: str | None
) -> list[LabeledImage]:
    children = _drop_copies(layout, node)
    splits = _find_split_children(children, split is not None)
    for name in _find_skipped_names(children, splits):
        path = children.pop(name).path
        layout.notes.append(f"{path} is not a split or a class, and was skipped.")
    structural_names = _find_structural_names(node, children, class_path)
    _check_parallel_directories(layout, [c for n, c in children.items() if n not in splits])
    contexts = {name: (names.parse_split_name(name) or ("", ""))[1] for name in splits}
    has_groups = len({contexts[name] for name in splits if splits[name] == "train"}) > 1
    entries, spellings = list[LabeledImage](), dict[str, Path]()
    for name, child in children.items():
        child_path, child_split = class_path, _nest_splits(split, splits.get(name))
        if name in splits:
            is_first = str(child_split) not in layout.locations
            layout.locations[str(child_split)] = child.path if is_first else layout.root
            if has_groups and contexts[name]:  # cat_train beside dog_train
                child_path += (contexts[name],)
        elif name not in structural_names:
            first = spellings.setdefault(compute_name_key(name), child.path)
            if first != child.path:
                layout.notes.append(f"{child.path} and {first} have one name, so they are merged.")
            child_path += (normalize_class_name(first.name) or first.name,)
        entries += _visit_directory(layout, child, child_path, child_split)
    if splits and class_path:
        if all(entry.class_path == class_path for entry in entries):
            layout.is_class_first = True
        else:  # `node` wraps the classes, so it does not label an image outside them
            return [replace(e, class_path=()) if e.class_path == class_path else e for e in entries]
    return entries


def _read_directory_labels(
    layout: Layout, node: _Node, split: str | None
) -> list[LabeledImage] | None:
    """Read the label file of `node`, or return None if it has none that applies."""
    if len(node.path.parts) - len(layout.root.parts) > _MAX_LABEL_FILE_DEPTH:
        return None
    paths = [node.path / name for name in _LABEL_FILE_NAMES]
    if is_flat := _has_no_class_directories(node):
        paths.append(node.path / "labels.csv")
        if split and names.get_split(node.path.name) == split:  # Test.csv beside Test/
            tables = sorted(node.path.parent.glob("*.csv"))
            paths += [path for path in tables if names.get_split(path.stem) == split]
    for path in filter(Path.is_file, paths):
        if has_labels(path, require_images=not is_flat or path.parent != node.path):
            entries, layout.has_label_file = read_label_file(path), True
            listed = {entry.path for entry in entries}
            if count := sum(file not in listed for file in node.iterate_files()):
                layout.notes.append(f"{count} images are not listed in {path}, and were skipped.")
            return entries
    return None


def _has_no_class_directories(node: _Node) -> bool:
    return all(
        names.is_generic_name(name) and _has_no_class_directories(child)
        for name, child in node.children.items()
    )


def _drop_copies(layout: Layout, node: _Node) -> dict[str, _Node]:
    """Return the children of `node`, without those that are a second copy of the data set.

    A copy repeats all of its siblings, or the one whose name differs only by case.
    """
    children, first_names = dict(node.children), dict[str, str]()
    for name, child in node.children.items():
        copy, first_name = child.unwrap(), first_names.setdefault(name.casefold(), name)
        if first_name != name:
            original = node.children[first_name].unwrap()
        elif len(copy.children) == len(children) - 1 and not names.parse_split_name(name):
            original = _Node(node.path, [], {n: c for n, c in children.items() if n != name})
        else:
            continue
        has_same_classes = copy.children.keys() == original.children.keys()
        if len(copy.children) > 1 and has_same_classes and copy.has_same_files(original):
            layout.notes.append(f"{child.path} repeats the files beside it, and was skipped.")
            del children[name]
    return children


def _find_split_children(children: dict[str, _Node], is_in_split: bool) -> dict[str, str]:
    """Return the split of each of `children` that is a split and not a class of that name."""
    parsed = {name: result for name in children if (result := names.parse_split_name(name))}
    if "invalid" in map(str.lower, children):
        parsed = {name: result for name, result in parsed.items() if name.lower() != "valid"}
    if not parsed:
        return {}
    splits = {name: split for name, (split, context) in parsed.items() if not context}
    plain_splits, paired_splits = set(splits.values()), names.find_paired_splits(parsed)
    has_classes = any(children[name].children for name in splits)
    is_mixed = len(parsed) < len(children) or len({split for split, _ in parsed.values()}) > 1
    name_counts = Counter(n for k, c in children.items() for n in {k, *c.unwrap().children})
    for name, (split, _) in parsed.items():  # seg_train beside seg_test, or beside test/
        repeats_classes = any(name_counts[n] > 1 for n in children[name].unwrap().children)
        is_split = not is_in_split and (has_classes or (is_mixed and repeats_classes))
        if split not in plain_splits and (is_split or name in paired_splits):
            splits[name] = split
    if len(set(splits.values())) != 1:
        return splits
    name, split = next(iter(splits.items()))
    subdirectory_count = len(children[name].children)
    if is_in_split:  # CIFAR-100 has the class train, but train/val/cat is held out
        return splits if split != "train" and subdirectory_count else {}
    if len(splits) == len(children):
        return splits
    if split != "train":
        return splits if subdirectory_count or name.lower() not in ("valid", "dev") else {}
    if len(children[name].unwrap().children) > 1:
        other = next(child.path for key, child in children.items() if key not in splits)
        raise DataError(
            f"{children[name].path} may be the training split or a group of classes, because "
            f"{other} is not named after a split. Give {children[name].path} itself, or rename "
            f"{other.name} to val or test, or rename {name} if it is a class."
        )
    return {}


def _find_skipped_names(children: dict[str, _Node], splits: dict[str, str]) -> list[str]:
    """Return the names of those `children` that are outside the splits, or hold annotations."""
    if "train" in splits.values():
        return [name for name in children if name not in splits]
    if any(map(names.is_image_container, children)):
        return list(filter(names.is_annotation_name, children))
    trees = [name for name, child in children.items() if child.children and len(children) > 1]
    return [name for name in trees if name.lower() in ("annotations", "segmentations")]


def _find_structural_names(
    node: _Node, children: dict[str, _Node], class_path: ClassPath
) -> set[str]:
    """Return the names of those `children` that only group images, and are not classes."""
    are_all_generic, is_only_child = all(map(names.is_generic_name, children)), len(children) == 1

    def is_structural(name: str) -> bool:
        is_doubled = compute_name_key(name).casefold() == node.path.name.casefold()
        if children[name].children:  # but train/steam can be a group beside car/
            is_group = names.get_split(name) is not None and not is_only_child
            return is_doubled or (names.is_generic_name(name) and not is_group)
        if class_path and node.files:
            return names.is_possible_batch_name(name) or (is_only_child and is_doubled)
        is_split_wrapper = is_only_child and is_doubled and names.parse_split_name(name) is not None
        return are_all_generic or is_split_wrapper or names.is_image_container(name)

    return set(filter(is_structural, children))


def _check_parallel_directories(layout: Layout, nodes: list[_Node]) -> None:
    """Reject or note sibling `nodes` that have the same subdirectories."""
    first_nodes, has_note = dict[frozenset[str], _Node](), False
    for node in nodes:
        subdirectories = frozenset(node.unwrap().children)
        first = first_nodes.setdefault(subdirectories, node)
        if first is node or len(subdirectories) < 2:
            continue
        pair = first.path.name, node.path.name
        has_splits = any(map(names.get_split, subdirectories))
        are_folds = has_splits and all(map(names.is_fold_name, pair))
        if are_folds or any(map(names.is_version_name, pair)):
            raise DataError(
                f"{first.path} and {node.path} may be two versions of one data set. Give one of "
                "them, or rename them if they are groups of different classes."
            )
        is_structure = has_splits or all(map(names.is_generic_name, pair))
        if not (has_note or is_structure or all(map(names.is_generic_name, subdirectories))):
            has_note = True
            layout.notes.append(
                f"{first.path} and {node.path} have the same subdirectories, which are separate "
                "classes in each. If they are splits, rename them to train and test."
            )


def _nest_splits(outer: str | None, inner: str | None) -> str | None:
    return max(outer, inner, key=_SPLIT_PRECEDENCE.index)
