"""`extract_features`: order, selection and errors."""

from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import composite
from composite.data.sources import ImageSource, TensorSource
from composite.errors import DataError
from composite.space.features import extract_features


@pytest.fixture
def embedder(monkeypatch, model_directory):
    """A float32 embedder, so that features do not depend on the composition of a batch."""
    monkeypatch.setenv("COMPOSITE_PRECISION", "float32")
    return composite.load(model_directory).state.embedder


@pytest.fixture
def pixels(test_images):
    """More images than fit in one batch of an `ImageSource`."""
    return test_images.pixels[:300]


@pytest.fixture
def paths(pixels):
    for row, image in enumerate(pixels):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(f"{row}.png")
    return [f"{row}.png" for row in range(len(pixels))]


def concatenate_features(batches):
    return torch.cat([batch.trunk_features for batch in batches])


def test_extract_features_preserves_order_across_batches(embedder, pixels, paths):
    images = [paths[row] if row % 3 else pixels[row] for row in range(len(paths))]
    progress = []

    batches = list(extract_features(embedder, ImageSource(images), on_progress=progress.append))

    assert len(batches) > 1
    expected_paths = [image if isinstance(image, str) else None for image in images]
    assert [sample.path for batch in batches for sample in batch.samples] == expected_paths
    assert progress == [len(batch.samples) for batch in batches]
    assert_close(concatenate_features(batches), embedder.run_trunk(pixels))


def test_extract_features_skips_deselected_samples_before_trunk(embedder, pixels, paths):
    expected, batch_sizes, visited = embedder.run_trunk(pixels[1:6:2]), [], []
    embedder.trunk.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))

    def is_selected(sample):
        visited.append(sample.path)
        return sample.path in paths[1:6:2]

    (batch,) = extract_features(embedder, ImageSource(paths[:6]), select=is_selected)

    assert visited == [sample.path for sample in batch.samples] == paths[:6]
    assert [sample.path for sample in batch.selected] == paths[1:6:2]
    assert batch_sizes == [3]
    assert_close(batch.trunk_features, expected)


def test_extract_features_raises_for_unreadable_file_only_when_selected(embedder, paths):
    Path("corrupt.png").write_text("not an image")
    source = ImageSource([paths[0], "corrupt.png", paths[1]])
    with pytest.raises(DataError, match=r"corrupt\.png is corrupt"):
        list(extract_features(embedder, source))

    (batch,) = extract_features(embedder, source, select=lambda sample: not sample.error)

    assert [bool(sample.error) for sample in batch.samples] == [False, True, False]
    assert len(batch.trunk_features) == 2


@pytest.mark.parametrize("model_fixture", ["model", "photo_model"])
def test_extract_features_yields_empty_tensor_when_nothing_is_selected(
    request, model_fixture, pixels
):
    embedder, source = (
        request.getfixturevalue(model_fixture).state.embedder,
        ImageSource(pixels[:3]),
    )
    (full_batch,) = extract_features(embedder, source, training_views=True)

    (batch,) = extract_features(embedder, source, training_views=True, select=lambda _: False)

    assert (len(batch.samples), batch.selected) == (3, [])
    assert_close(batch.trunk_features, full_batch.trunk_features[:0])


def test_extract_features_is_equal_for_image_and_tensor_sources(embedder, pixels, paths):
    rows = torch.tensor([7, 2, 299, 0])

    (decoded,) = extract_features(embedder, ImageSource([paths[row] for row in rows]))
    (indexed,) = extract_features(embedder, TensorSource(pixels, rows))

    assert decoded.trunk_features.equal(indexed.trunk_features)
    decoded_hashes = [sample.image.content_hash for sample in decoded.samples]
    assert decoded_hashes == [sample.image.content_hash for sample in indexed.samples]
