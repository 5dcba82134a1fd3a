"""A whole model as one ONNX graph."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from composite.data.decoder import ImageLike, decode_image
from composite.errors import ModelError
from composite.model.prediction import embed_images, iterate_predictions
from composite.runtime.device import Hardware
from composite.space.classifier import Classifier
from composite.space.unknown import RUNNER_UP_COUNT
from composite.version import __version__

TOLERANCE = 0.01
"""The maximum difference of a score or an embedding from that of `predict` in float32."""

_MAX_BYTE_COUNT = 2 * 10**9  # protobuf's limit, less a margin for the graph
_TIE_BREAK_WEIGHT = 1e-3
_PREPROCESSING = {
    "orientation": "EXIF",
    "colours": "sRGB, with white behind transparent pixels",
    "fit": "stretch the whole image to size x size",
    "filter": "Pillow's BICUBIC, which antialiases",
}


class InferenceModule(nn.Module):
    """Maps (n, s, s, 3) uint8 pixels to (n, classes) scores and (n, d + 1) queries."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        assert classifier.detector  # a `Model` has a finalized state
        self.embedder, self.detector = embedder, detector = classifier.embedder, classifier.detector
        self.networks = nn.ModuleList([embedder.trunk, embedder.base_branch, embedder.new_branch])
        self.vectors, self.classifier = nn.Buffer(classifier.build_index_vectors()), classifier
        # The rivalry reads the means through `classifier`. This makes the size limit count them.
        self.means = nn.Buffer(classifier.prototypes.means) if detector.uses_rivalry else None
        _ = classifier.negative_embeddings, classifier.offset_deficits  # cached, to be constants
        if detector.is_calibrated:
            self.table_start, self.table_step, table = detector.build_score_table()
            self.table = nn.Buffer(table)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embedder.run_trunk(pixels.permute(0, 3, 1, 2))
        queries = self.embedder.compute_queries(features)
        similarities = F.linear(queries, self.vectors)
        scores = similarities.clamp(0, 1)
        if self.detector.is_calibrated:
            best = similarities.topk(min(1 + RUNNER_UP_COUNT, len(self.vectors)))
            penalties = self.classifier.compute_penalties(features, queries[:, :-1], *best)
            confidences = similarities - penalties
            indices = ((confidences - self.table_start) / self.table_step).round()
            scores = self.table[indices.clamp(0, len(self.table) - 1).long()]
        # Scores saturate at 0 and 1, where the nearest class must still have the highest.
        return scores.lerp(similarities.sigmoid(), _TIE_BREAK_WEIGHT), queries


def write_onnx(
    classifier: Classifier, unknown_rate: float, path: Path, probes: list[ImageLike]
) -> None:
    """Export to `path`. Raise an error unless ONNX Runtime agrees with `predict` on `probes`."""
    classifier, size = _copy_to_cpu(classifier), classifier.embedder.image_size
    module = InferenceModule(classifier).eval()
    if (byte_count := sum(t.nbytes for t in module.state_dict().values())) > _MAX_BYTE_COUNT:
        raise ModelError(f"This model has {byte_count / 1e9:.1f} GB; an ONNX file holds 2 GB.")
    with _suppress_exporter_output():
        program = torch.onnx.export(
            module,
            (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["scores", "embedding"],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    metadata = {
        "classes": classifier.prototypes.names,
        "size": size,
        "resize": _PREPROCESSING,
        "unknown_threshold": unknown_rate if module.detector.is_calibrated else 0,
        "composite": __version__,
    }
    program.model.metadata_props.update({k: json.dumps(v) for k, v in metadata.items()})
    program.save(path, external_data=False)
    _verify_graph(classifier, path, probes)


def _verify_graph(classifier: Classifier, path: Path, probes: list[ImageLike]) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    pixels = np.stack([decode_image(p, classifier.embedder.image_size).pixels for p in probes])
    scores, queries = session.run(None, {"pixels": pixels})
    indices = {name: index for index, name in enumerate(classifier.prototypes.names)}
    errors = [np.abs(queries - embed_images(classifier, probes)).max()]
    for row, expected in zip(scores, iterate_predictions(classifier, probes, 5, 0), strict=True):
        errors += [abs(row[indices[m["label"]]] - m["score"]) for m in expected["matches"]]
        errors.append(abs(row.max() - expected["score"]))
    if not np.max(errors) <= TOLERANCE:  # true for NaN too
        difference = f"ONNX Runtime differs from `predict` by {np.max(errors):.3f} on this model"
        raise ModelError(f"{difference}, so nothing was exported.")


def _copy_to_cpu[T: Any](value: T) -> T:
    """Copy a classifier, or a dataclass in it, with float32 networks and all tensors on the CPU."""
    changes: dict[str, object] = {}
    for name in getattr(value, "__dataclass_fields__", ()):
        match field := getattr(value, name):
            case Hardware():
                changes[name] = Hardware(torch.device("cpu"), torch.float32)
            case nn.Module():
                changes[name] = deepcopy(field).float().cpu()
            case _:
                changes[name] = field.cpu() if isinstance(field, Tensor) else _copy_to_cpu(field)
    return replace(value, **changes) if changes else value


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
