"""Training of a new state on a user's images, for `train` and `retrain`."""

from itertools import chain

import torch

from composite.data.decoder import DecodedImage
from composite.data.sources import ImageSource
from composite.edits.commands import apply_addition
from composite.edits.ingestion import ImagesByClass, ingest_images
from composite.edits.report import Report
from composite.settings.overrides import merge_settings
from composite.settings.schema import Settings
from composite.space.embedder import Embedder
from composite.state.types import State
from composite.trainers.fine_tuning import fine_tune_embedder


def train_on_images(
    classes: ImagesByClass, embedder: Embedder, settings: Settings, verbose: bool
) -> tuple[State, Report, dict[int, bytes]]:
    """Train from the pretrained `embedder`. Also return the images to cache, by content hash."""
    images, decoded = list(chain(*classes.values())), dict[int, DecodedImage]()
    labels = torch.repeat_interleave(torch.tensor(list(map(len, classes.values()))))

    def create_source(rows: torch.Tensor) -> ImageSource:
        return ImageSource([images[row] for row in rows.tolist()], store_into=decoded)

    tuning = fine_tune_embedder(embedder, labels, create_source, settings, verbose)
    ingestion = ingest_images(
        classes,
        tuning.embedder,
        decoded=decoded,
        precomputed=tuning.trunk_features,
        verbose=verbose,
    )
    ingestion.report.notes.extend(tuning.notes)
    return *apply_addition(None, tuning.embedder, ingestion, settings), ingestion.cached_images


def derive_recorded_settings(settings: Settings, state: State) -> Settings:
    """Return `settings` with the space that `state` selected, and without the weights' path."""
    return merge_settings(settings.replace(space=state.embedder.space), {"network.weights": ""})
