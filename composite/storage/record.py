"""The metadata in a model's manifest. The field names are stored keys."""

from datetime import datetime
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Self

import faiss
from pydantic import BaseModel, Field, ValidationError

from composite.data.audit import SplitAudit
from composite.data.dataset import Dataset, PathLike
from composite.data.splits import Split
from composite.errors import ModelError
from composite.runtime.device import Hardware
from composite.settings.schema import Settings
from composite.storage.manifest import MANIFEST_NAME, Manifest
from composite.version import __version__


def get_package_versions() -> dict[str, str]:
    names = ("torch", "torchvision", "numpy", "scikit-learn", "safetensors", "timm", "pillow")
    versions = {"python": python_version(), "composite": __version__, "faiss": faiss.__version__}
    return versions | {name: metadata.version(name) for name in names}


class Record(BaseModel, frozen=True, extra="forbid"):
    """How a model was trained.

    dataset: None for a model of photos. data: the --data directory, if one was given.
    validation: whether it is scored on held-out training images. seconds: training time so far.
    finished: None while training can be resumed. edited: whether it changed after training.
    sessions: the class names after each stored session. audit: of a benchmark's split.
    class_paths: for a class from a nested directory, the names of its parents and its own.
    has_legacy_hashes: whether it was created in format 1 or 2, which hashed some files otherwise.
    """

    dataset: str | None = None
    data: str | None = None
    validation: bool = False
    data_hash: str
    split_hash: str = ""
    base_classes: tuple[str, ...] = ()
    hardware: str
    packages: dict[str, str] = Field(default_factory=get_package_versions)
    settings: Settings
    seconds: float = 0
    finished: datetime | None = None
    edited: bool = False
    sessions: tuple[tuple[str, ...], ...] = ()
    audit: SplitAudit | None = None
    class_paths: dict[str, tuple[str, ...]] = {}
    has_legacy_hashes: bool = False

    @classmethod
    def from_split(
        cls, dataset: Dataset, split: Split, settings: Settings, hardware: Hardware
    ) -> Self:
        base_labels = dataset.train.labels[split.sessions[0]].unique()
        return cls(
            dataset=dataset.name,
            validation=len(split.held_out) > 0,
            data_hash=dataset.train.compute_hash(),
            split_hash=split.compute_hash(),
            base_classes=tuple(dataset.train.classes[label] for label in base_labels),
            hardware=str(hardware),
            settings=settings,
        )

    @classmethod
    def from_manifest(cls, manifest: Manifest, directory: Path) -> Self:
        try:
            record = cls.model_validate({"has_legacy_hashes": True} | manifest.record)
        except ValidationError as error:
            path, detail = directory / MANIFEST_NAME, error.errors()[0]
            field = ".".join(map(str, detail["loc"]))
            raise ModelError(f"{path} is invalid: {field}: {detail['msg']}.") from error
        if "calibration_floor" in (space := record.settings.space).model_fields_set:
            return record
        settings = record.settings.replace(space=space.replace(calibration_floor=1))  # format 1, 2
        return record.model_copy(update={"settings": settings})

    @property
    def model_id(self) -> str:
        """An identifier that all versions and copies of a finished model share."""
        return f"{self.data_hash}-{self.finished:%Y%m%d%H%M%S%f}"

    def open_dataset(self, data: PathLike | None) -> Dataset:
        """Open the benchmark under `data`, or else under the recorded directory if it exists."""
        if self.dataset is None:
            raise ModelError("This model was trained on photos, and has no benchmark.")
        recorded = self.data if self.data and Path(self.data).is_dir() else None
        return Dataset(self.dataset, data or recorded)
