"""A scikit-learn classifier whose samples are images or feature vectors."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from composite.data.arrays import VECTOR_HINT, convert_vectors
from composite.data.class_names import compute_name_key, validate_class_name
from composite.data.decoder import ImageLike
from composite.model.model import Model
from composite.pipeline.photos import train_photo_model
from composite.settings.overrides import SettingsOverrides, collect_overrides
from composite.settings.schema import IDENTITY_BACKBONE
from composite.space.calibration import fit_temperature
from composite.space.index import search_index
from composite.state.cross_validation import cross_validate, sample_reference_rows
from composite.trainers.resolver import resolve_settings


class CompositeClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`X` has one image per sample: paths, PIL images, arrays, or one array of images.

    With `backbone="identity"`, it is an (n, d) array of feature vectors.
    The arguments are those of `composite.train`. It writes no file, and never predicts "unknown".
    `model_` is the fitted `Model`, whose class names are the labels as strings.
    """

    model_: Model
    classes_: NDArray[Any]

    def __init__(
        self, backbone: str | None = None, settings: SettingsOverrides | None = None, seed: int = 0
    ) -> None:
        self.backbone, self.settings, self.seed = backbone, settings, seed

    def fit(self, X: Any, y: ArrayLike) -> Self:
        return self._fit_samples(X, y, [], is_first=True)

    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Train one increment. Any call can introduce classes, so `classes` is optional."""
        is_first = not self.__sklearn_is_fitted__()
        declared = [] if classes is None else [np.asarray(classes)]
        other_labels = declared if is_first else [*declared, self.classes_]
        return self._fit_samples(X, y, other_labels, is_first)

    def predict(self, X: Any) -> NDArray[Any]:
        indices = self._compute_similarities(X).argmax(1)
        return self.classes_[indices]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return a softmax over `classes_`, at a temperature fitted by cross-validation."""
        similarities = torch.from_numpy(self._compute_similarities(X))
        return (similarities / self.temperature_).softmax(1).numpy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")  # a failed `fit` can leave `n_features_in_`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.two_d_array = self._takes_vectors
        inputs.one_d_array = inputs.three_d_array = inputs.string = not self._takes_vectors
        return tags

    @property
    def _takes_vectors(self) -> bool:
        return isinstance(self.backbone, str) and self.backbone == IDENTITY_BACKBONE

    def _fit_samples(self, X: Any, y: ArrayLike, other_labels: list[Any], is_first: bool) -> Self:
        if self._takes_vectors:
            samples, labels = validate_data(self, X, y, reset=is_first)
        else:
            samples, labels = _validate_images(X), column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(samples) != len(labels):
            raise ValueError(f"X has {len(samples)} images, and y has {len(labels)} labels.")
        classes = unique_labels(labels, *other_labels)
        old_names = {} if is_first else self._class_names  # True keeps its name when promoted to 1
        names = {label: old_names.get(label) or _format_label(label) for label in classes.tolist()}
        if len(set(map(compute_name_key, names.values()))) < len(names):
            raise ValueError("Two labels differ only in whitespace or invisible characters.")
        stored_labels = _select_majority_labels(samples, labels) if self._takes_vectors else labels
        inputs: dict[str, list[Any]] = {}
        for sample, label in zip(samples, stored_labels.tolist(), strict=True):
            inputs.setdefault(names[label], []).append(sample)
        if is_first:
            overrides = collect_overrides(None, None, self.backbone, self.seed, self.settings)
            self.model_ = train_photo_model(inputs, resolve_settings(os.curdir, *overrides))
        else:
            self.model_.add(inputs, case_sensitive=True)
        result = cross_validate(self.model_.state, sample_reference_rows(self.model_.state))
        similarities = result.true_class_similarities, result.negative_similarities
        self.classes_, self.temperature_ = classes, fit_temperature(*similarities)
        self._class_names: dict[Any, str] = names
        self._warn_of_skipped_samples(int(np.sum(stored_labels != labels)))
        return self

    def _warn_of_skipped_samples(self, outvoted_count: int) -> None:
        report = self.model_.report
        assert report
        for file in report.unreadable:
            warnings.warn(file.error, stacklevel=4)
        conflict_count = sum(d.skipped and d.label != d.found_in for d in report.duplicates)
        if count := outvoted_count + conflict_count:
            message = f"{count} samples were skipped, because each equals one with another label."
            warnings.warn(message, stacklevel=4)

    def _compute_similarities(self, X: Any) -> NDArray[np.float64]:
        """Return (samples, classes_) similarities, with -inf for a class without images."""
        check_is_fitted(self)
        if self._takes_vectors:
            samples = validate_data(self, X, reset=False)
        else:
            samples = _validate_images(X)
        names = self.model_.classes
        columns = {name: index for index, name in enumerate(self._class_names.values())}
        if foreign_names := set(names) - columns.keys():
            raise ValueError(
                f"model_ has the class {min(foreign_names)!r}, which is not in classes_. Add "
                "classes with partial_fit, or call model_.predict."
            )
        similarities, ids = search_index(self.model_.index, self.model_.embed(samples), len(names))
        result = np.full((len(samples), len(columns)), -np.inf)
        np.put_along_axis(result, np.array([columns[n] for n in names])[ids], similarities, axis=1)
        return result


def _format_label(label: Any) -> str:
    """Return the class name of `label`. 1 and 1.0 have the same one."""
    return validate_class_name(str(int(label) if isinstance(label, float) else label))


def _select_majority_labels(vectors: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Give equal rows of `vectors` their most frequent label, since a model stores a row once."""
    groups = np.unique(convert_vectors(vectors), axis=0, return_inverse=True)[1].tolist()
    votes = Counter(zip(groups, labels.tolist(), strict=True)).most_common()
    majority_labels = dict(pair for pair, _ in reversed(votes))
    return np.array([majority_labels[group] for group in groups], labels.dtype)


def _validate_images(X: Any) -> Sequence[ImageLike]:
    X = X.to_numpy() if hasattr(X, "to_numpy") else X
    if isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.shape[1:] == (1,):
        X = X[:, 0]  # a table with one column of paths
    is_one_image = getattr(X, "ndim", 0) == 3 and X.shape[2] in (1, 3, 4)
    samples = [] if is_one_image or isinstance(X, str | bytes | os.PathLike) else list(X)
    if not samples or not all(map(_is_single_image, samples)):
        raise ValueError(
            "X must have one image per sample: the path of a file, bytes, a PIL image, or an array "
            f"of shape (height, width) or (height, width, channels). {VECTOR_HINT}"
        )
    return samples


def _is_single_image(sample: Any) -> bool:
    if isinstance(sample, str | os.PathLike):
        return not Path(sample).is_dir()
    if isinstance(sample, np.ndarray | torch.Tensor):
        return sample.ndim in (2, 3)
    return isinstance(sample, bytes | bytearray | Image.Image) or hasattr(sample, "read")
