"""Export of a whole model to ONNX."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import composite
from composite.errors import ModelError
from composite.space.unknown import UnknownDetector
from support import PROJECT_DIRECTORY
from support.images import CLASS_NAMES, generate_image

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def export_directory(photo_workspace, tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("export"), composite.load(photo_workspace / "model")
    for name in "model.onnx", "means.faiss":
        composite.export(model, directory / name)
    return directory


@pytest.fixture
def float32_model(photo_workspace, monkeypatch):
    monkeypatch.setenv("COMPOSITE_PRECISION", "float32")
    return composite.load(photo_workspace / "model")


def run_graph(path, images, size):
    """Return the scores, embeddings and metadata of the graph at `path`, on resized `images`."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    resized = [Image.fromarray(image).resize((size, size), Image.BICUBIC) for image in images]
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    return *session.run(["scores", "embedding"], {"pixels": np.stack(resized)}), metadata


def test_graph_matches_predict_with_negatives_and_one_shot_class(photo_model):
    photo_model.add("kiwi", generate_image("kiwi", 0))
    photo_model.add_unknown([generate_image("fig", index) for index in (70, 71)])
    composite.export(photo_model, "model.onnx")
    images = [generate_image(name, 100) for name in ("kiwi", "fig", "jam")]
    expected = [prediction["score"] for prediction in photo_model.predict(images)]
    assert run_graph("model.onnx", images, 64)[0].max(1) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("image_count", [1, 13])
def test_graph_matches_predict_and_embed(export_directory, float32_model, image_count):
    names, classes = ["kiwi", "lime", "mango", *CLASS_NAMES][:image_count], float32_model.classes
    images = [generate_image(name, 100) for name in names]
    scores, embeddings, metadata = run_graph(export_directory / "model.onnx", images, 64)
    assert metadata["classes"] == classes
    assert (metadata["size"], metadata["unknown_threshold"]) == (64, 0.05)
    np.testing.assert_allclose(embeddings, float32_model.embed(images), atol=2e-3)
    for row, prediction in zip(scores, float32_model.predict(images, top_k=10), strict=True):
        expected = {match["label"]: match["score"] for match in prediction["matches"]}
        assert dict(zip(classes, row, strict=True)) == pytest.approx(expected, abs=0.01)
        assert classes[row.argmax()] == prediction["matches"][0]["label"]


def test_documented_examples_match_predict_without_torch(export_directory, float32_model):
    """The images are not square, and have an EXIF rotation."""
    shutil.copytree(export_directory, ".", dirs_exist_ok=True)
    page = (PROJECT_DIRECTORY / "docs" / "export.md").read_text("utf-8")
    examples = re.findall(r"```python\n(import .*?)```", page, re.DOTALL)
    import_blocker = "import sys; sys.modules['torch'] = sys.modules['composite'] = None"
    command = [sys.executable, "-c", "\n".join([import_blocker, *examples])]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name, shape in ("fig", (640, 200)), ("date", (300, 500)), ("kiwi", (90, 64)):
        image = Image.fromarray(generate_image(name, 1)).resize(shape).rotate(90, expand=True)
        image.save("photo.jpg", exif=exif, quality=98, subsampling=0)
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        (label, score), (nearest,) = map(str.split, result.stdout.splitlines())
        (expected,) = float32_model.predict("photo.jpg")
        assert (label, nearest) == (expected["label"] or "unknown", expected["matches"][0]["label"])
        assert float(score) == pytest.approx(expected["score"], abs=0.02)
    assert label == "unknown"


def test_export_writes_no_local_paths_or_extra_files(export_directory):
    names = sorted(path.name for path in export_directory.iterdir())
    assert names == ["means.faiss", "means.faiss.json", "model.onnx"]
    content = (export_directory / "model.onnx").read_bytes()
    for path in sys.prefix, PROJECT_DIRECTORY, export_directory:
        assert str(path).encode() not in content


def test_export_supports_benchmark_model_with_one_class(model, run_cli, test_images):
    model.remove(*model.classes[1:])
    model.save()
    assert json.loads(run_cli("export", "ünï.onnx", "--json").stdout) == {"files": ["ünï.onnx"]}
    images = test_images.pixels[:50].permute(0, 2, 3, 1).numpy()
    scores, _, metadata = run_graph("ünï.onnx", images, 8)
    assert metadata["unknown_threshold"] == 0  # no shots remain to calibrate the detector
    assert scores[:, 0] == pytest.approx([p["score"] for p in model.predict(images)], abs=0.03)


def test_export_keeps_existing_file_when_verification_fails(model, monkeypatch):
    build_score_table = UnknownDetector.build_score_table

    def build_inverted_table(detector):
        start, step, scores = build_score_table(detector)
        return start, step, 1 - scores

    monkeypatch.setattr(UnknownDetector, "build_score_table", build_inverted_table)
    Path("model.onnx").write_text("an earlier export")
    with pytest.raises(ModelError, match="differs from `predict`"):
        composite.export(model, "model.onnx")
    assert Path("model.onnx").read_text() == "an earlier export"
    assert not list(Path().glob(".export*"))
