"""Embeddings, class names and scores for a stream of images."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray

from composite.data.images import ImagesLike, iterate_inputs
from composite.data.sources import ImageSource
from composite.errors import SettingsError
from composite.space.classifier import Classifier
from composite.space.features import extract_features
from composite.space.index import search_index
from composite.space.unknown import RUNNER_UP_COUNT


class Match(TypedDict):
    label: str
    score: float


class Prediction(TypedDict):
    """`path` is None for an image that is not a file. An unreadable file has only an `error`."""

    path: str | None
    label: NotRequired[str | None]
    score: NotRequired[float]
    matches: NotRequired[list[Match]]
    error: NotRequired[str]


def embed_images(classifier: Classifier, images: ImagesLike) -> NDArray[np.float32]:
    batches = extract_features(classifier.embedder, _create_source(classifier, images))
    queries = [classifier.compute_queries(batch.trunk_features) for batch in batches]
    return np.concatenate(queries or [np.empty((0, classifier.index.d), np.float32)])


def iterate_predictions(
    classifier: Classifier, images: ImagesLike, top_k: int, unknown_rate: float
) -> Iterator[Prediction]:
    if top_k < 1:
        raise SettingsError(f"top_k must be at least 1; got {top_k}.")
    validate_unknown_rate(unknown_rate)
    source = _create_source(classifier, images)
    for batch in extract_features(classifier.embedder, source, select=lambda s: not s.error):
        results = iter(predict_features(classifier, batch.trunk_features, top_k, unknown_rate))
        for sample in batch.samples:
            if sample.error:
                yield Prediction(path=sample.path, error=sample.error)
            else:
                yield next(results) | {"path": sample.path}


def predict_features(
    classifier: Classifier, trunk_features: torch.Tensor, top_k: int, unknown_rate: float
) -> list[Prediction]:
    """Return a prediction without a path for each of the (n, views, ...) `trunk_features`."""
    detector, names = classifier.detector, classifier.prototypes.names
    assert detector  # a `Model` has a finalized state
    queries, k = (
        classifier.embedder.compute_queries(trunk_features),
        max(top_k, 1 + RUNNER_UP_COUNT),
    )
    similarities, ids = search_index(classifier.index, queries.numpy(force=True), k)
    best = (torch.from_numpy(array).to(queries.device) for array in (similarities, ids))
    penalties = classifier.compute_penalties(trunk_features, queries[:, :-1], *best)
    scores = detector.compute_scores(torch.from_numpy(similarities), penalties.cpu())
    predictions = []
    for row_ids, row_scores in zip(ids[:, :top_k].tolist(), scores.tolist(), strict=True):
        matches = [
            Match(label=names[i], score=s) for i, s in zip(row_ids, row_scores, strict=False)
        ]
        score = row_scores[0] if matches else 0.0
        is_accepted = matches and not detector.is_unknown(score, unknown_rate)
        label = matches[0]["label"] if is_accepted else None
        predictions.append(Prediction(path=None, label=label, score=score, matches=matches))
    return predictions


def _create_source(classifier: Classifier, images: ImagesLike) -> ImageSource:
    return ImageSource(iterate_inputs(images, classifier.embedder.vector_width), "fast")


def validate_unknown_rate(unknown_rate: float) -> None:
    if not 0 <= unknown_rate < 1:
        raise SettingsError(f"unknown_rate must be in [0, 1), such as 0.05; got {unknown_rate}.")
