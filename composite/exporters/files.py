"""`composite.export`."""

import io
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import torch
import torch.nn.functional as F

from composite.data.decoder import ImageLike, NamedFile
from composite.defaults import UNKNOWN_RATE
from composite.errors import SettingsError, require_extra
from composite.model.model import Model
from composite.model.prediction import validate_unknown_rate
from composite.runtime import rng
from composite.runtime.files import replace_file
from composite.space.index import get_exact_index

_PROBE_COUNT = 6


def export(
    model: Model, file: str | os.PathLike[str], *, unknown_rate: float = UNKNOWN_RATE
) -> list[Path]:
    """Write `model` to `file`: NAME.onnx, or NAME.faiss and NAME.faiss.json. Return the paths.

    An existing file is replaced only after the new one is complete and verified.
    """
    path, suffix = Path(file), Path(file).suffix.lower()
    if suffix not in (".onnx", ".faiss") or path.is_dir() or not path.parent.is_dir():
        raise SettingsError(
            f"Cannot export to {path}. Give a .onnx or .faiss file in an existing directory."
        )
    if not model.classes:
        raise SettingsError("The model has no classes, so there is nothing to export.")
    if suffix == ".onnx" and model.state.embedder.vector_width:
        raise SettingsError("The ONNX graph takes images, and this model takes feature vectors.")
    validate_unknown_rate(unknown_rate)
    with TemporaryDirectory(dir=path.parent, prefix=".export-") as directory:
        draft_path = Path(directory, path.name)
        if suffix == ".onnx":
            with require_extra("export"):
                import onnxscript  # noqa: F401 (torch imports it lazily)

                from composite.exporters.onnx_graph import write_onnx
            write_onnx(model.state.classifier, unknown_rate, draft_path, _create_probes(model))
        else:  # faiss's own writer fails on some Windows paths
            draft_path.write_bytes(faiss.serialize_index(get_exact_index(model.index)).data)
            Path(f"{draft_path}.json").write_text(json.dumps(model.classes), encoding="ascii")
        drafts = sorted(Path(directory).iterdir())
        return [replace_file(draft, path.with_name(draft.name)) for draft in drafts]


def _create_probes(model: Model) -> list[ImageLike]:
    """Return images to verify an export on: smooth noise, and any cached thumbnails."""
    noise = torch.rand(_PROBE_COUNT, 3, 6, 6, generator=rng.create_generator(rng.EXPORT))
    jpegs = [jpeg for name in model.classes[:_PROBE_COUNT] for jpeg in model.photos_of(name)[:1]]
    thumbnails = [NamedFile("A thumbnail", io.BytesIO(jpeg)) for jpeg in jpegs]
    return [*F.interpolate(noise, 64, mode="bilinear"), *thumbnails]
