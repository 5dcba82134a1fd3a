"""Training on a user's images, as one session that needs no checkpoint."""

from collections.abc import Mapping
from datetime import UTC, datetime
from time import perf_counter
from uuid import uuid4

import numpy as np
import torch

from composite.data.arrays import convert_vectors
from composite.data.directories import describe_class_sizes
from composite.data.images import ImagesLike
from composite.data.splits import Split
from composite.edits.ingestion import list_images_by_class
from composite.edits.report import Report
from composite.edits.training import derive_recorded_settings, train_on_images
from composite.model.model import Model
from composite.runtime.device import detect_hardware
from composite.runtime.progress import print_status
from composite.settings.overrides import merge_settings
from composite.settings.schema import Settings
from composite.state.types import State
from composite.storage.record import Record
from composite.storage.run import Run
from composite.trainers.pretrained import load_pretrained_embedder
from composite.trainers.resolver import require_photo_settings


def train_photo_model(
    inputs: Mapping[str, ImagesLike], settings: Settings, verbose: bool = False
) -> Model:
    """Train on `inputs`: images or feature vectors by class. The result is not saved."""
    require_photo_settings(settings)
    start_time, vector_width = perf_counter(), None
    if settings.network.is_identity:
        inputs = arrays = {name: convert_vectors(value) for name, value in inputs.items()}
        vector_width = max((array.shape[-1] for array in arrays.values()), default=0)
        settings = merge_settings(settings, {"network.input_width": vector_width})
    classes = list_images_by_class(inputs, vector_width)
    print_status(f"Training on {describe_class_sizes(list(map(len, classes.values())))}", verbose)
    embedder = load_pretrained_embedder(settings, detect_hardware())
    if vector_width and len(classes) > 1:  # a single class would be centered on the origin
        center = np.concatenate(list(arrays.values())).mean(0, dtype=np.float64)
        embedder.trunk[0].get_buffer("center").copy_(torch.from_numpy(center))
    state, report, cached_images = train_on_images(classes, embedder, settings, verbose)
    return build_photo_model(state, report, cached_images, settings, perf_counter() - start_time)


def build_photo_model(
    state: State, report: Report, images: dict[int, bytes], settings: Settings, seconds: float
) -> Model:
    """Wrap the results of `train_on_images`, which took `seconds`."""
    embedder = state.embedder
    record = Record(
        data_hash=uuid4().hex[:16],
        hardware=str(embedder.hardware),
        settings=derive_recorded_settings(settings, state),
        seconds=seconds,
        finished=datetime.now(UTC),
    )
    model = Model(Run(None, record, Split(()), state), images)
    model.report = report
    return model
