import json

import numpy as np
import pytest

import composite
from composite.errors import DataError
from support.images import CLASS_NAMES, generate_images, write_dataset


def generate_look_alikes(count, start=0):
    """Return blends that resemble the class apple."""
    pairs = zip(*(generate_images(n, count, 200 + start) for n in ("apple", "rock")), strict=True)
    return [(0.7 * apple + 0.3 * rock).astype(np.uint8) for apple, rock in pairs]


def compute_mean_score(model, images):
    return np.mean([prediction["score"] for prediction in model.predict(images)])


def test_examples_lower_scores_of_similar_images_only(photo_model):
    known = [image for name in CLASS_NAMES for image in generate_images(name, 5, start=50)]
    unknown, classes = generate_look_alikes(20, start=10), photo_model.classes
    before = compute_mean_score(photo_model, unknown), compute_mean_score(photo_model, known)
    assert photo_model.add_unknown(generate_look_alikes(10)).unknown_examples == 10
    photo_model.add("kiwi", generate_images("kiwi", 5))
    photo_model.remove("kiwi")
    photo_model.save()
    model = composite.load()
    assert (model.classes, model.index.ntotal) == (classes, len(classes))
    assert compute_mean_score(model, unknown) < 0.5 * before[0]
    assert compute_mean_score(model, known) == pytest.approx(before[1], abs=0.1)


def test_examples_are_deduplicated_removed_and_purged(photo_model, run_cli):
    write_dataset("other", {"rock": 3})
    report = json.loads(run_cli("add", "--unknown", "other", "photos/fig/0.png", "--json").stdout)
    assert (report["unknown_examples"], report["duplicates"][0]["found_in"]) == (3, "fig")
    assert "nothing changed" in run_cli("add", "--unknown", "other").stdout
    assert "already in (unknown)" in run_cli("add", "--name", "rock", "other").stdout
    run_cli("remove", "--photo", "other/rock/0.png", "--purge")
    model = composite.load()
    assert (len(model.state.negative_hashes), len(model.image_cache.list_hashes())) == (2, 102)
    assert model.add("rock", "other/rock", move=True).unknown_examples == -2


def test_example_count_is_limited(photo_model):
    with pytest.raises(DataError, match="2,000 examples"):
        photo_model.add_unknown(generate_images("rock", 1) * 2001)
