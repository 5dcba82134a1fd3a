"""The map from pixels to composite embeddings."""

import numpy as np
import pytest


def test_embed_runs_trunk_once_for_both_networks(model, test_images):
    trunk, batch_sizes = model.state.embedder.trunk, []
    trunk.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    queries = model.embed(test_images.pixels[:20])
    assert sum(batch_sizes) == 20
    assert np.linalg.norm(queries[:, :-1], axis=1) == pytest.approx(1, abs=1e-5)


def test_embed_is_flip_invariant_with_mirror(train_digits, test_images):
    model, pixels = train_digits({"space.mirror": True}), test_images.pixels[:8]
    assert model.embed(pixels) == pytest.approx(model.embed(pixels.flip(3)), abs=1e-5)
