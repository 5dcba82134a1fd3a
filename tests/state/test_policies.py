"""The statistics policies, through the edits of a model."""

from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from composite.edits.validation import MIN_HOLDOUT_COUNT
from composite.errors import DataError
from composite.settings.overrides import merge_settings
from composite.state.policies import RefitPolicy
from support import FIXED_SPACE
from support.images import CLASS_NAMES, generate_image, generate_images


def disable_increment_training(model):
    settings = merge_settings(model.run.record.settings, {"increment.steps": 0} | FIXED_SPACE)
    model.run.update_record(settings=settings)


def test_incremental_policy_weights_means_by_count_on_add_and_remove(model, test_images):
    original, images = model.state.prototypes, test_images.pixels[test_images.labels == 9][:30]
    disable_increment_training(model)
    expected = (5 * original.means[9] + torch.tensor(model.embed(images)[:, :-1]).sum(0)) / 35

    assert model.add("9", images).topped_up == {"9": 30}
    assert_close(model.state.prototypes.means[9], expected, atol=2e-3, rtol=0)
    assert not model.add("9", images).topped_up

    model.remove_photos(images)
    assert model.counts["9"] == 5
    assert_close(model.state.prototypes.means, original.means, atol=1e-4, rtol=0)


def test_refit_is_invariant_to_insertion_order(train_photos):
    settings = {"base.adapter_steps": 0, "increment.steps": 0} | FIXED_SPACE
    joint, incremental = (
        train_photos(dict.fromkeys(names, 5), settings) for names in (CLASS_NAMES, CLASS_NAMES[:2])
    )
    incremental.add({name: generate_images(name, 3) for name in [*CLASS_NAMES[2:], "extra"]})
    incremental.add({name: generate_images(name, 2, 3) for name in CLASS_NAMES[2:]})
    incremental.remove("extra")

    images = [generate_image(name, 99) for name in CLASS_NAMES]
    for expected, actual in zip(joint.predict(images), incremental.predict(images), strict=True):
        assert expected["matches"][0]["label"] == actual["matches"][0]["label"]
        assert expected["score"] == pytest.approx(actual["score"], abs=0.03)


def test_refit_restores_index_vectors_when_added_images_are_removed(photo_model):
    disable_increment_training(photo_model)
    expected = photo_model.state.classifier.build_index_vectors()
    jam_image, kale_image = generate_image("jam", 50), generate_image("kale", 0)
    photo_model.add({"fig": jam_image, "kale": kale_image})
    assert photo_model.remove_photos([jam_image, kale_image]) == 2
    assert_close(photo_model.state.classifier.build_index_vectors(), expected, atol=1e-4, rtol=0)
    with pytest.raises(DataError, match="not among"):
        photo_model.remove_photos(["photos/fig/0.png", jam_image])
    assert photo_model.counts["fig"] == 10


def test_add_calls_fit_statistics_at_most_13_times(photo_model):
    """Five folds before the edit, five after it, one for each candidate, and the final fit."""
    with patch.object(
        RefitPolicy, "fit_statistics", autospec=True, side_effect=RefitPolicy.fit_statistics
    ) as fit_statistics:
        report = photo_model.add("kale", generate_images("kale", 5))
    assert report.update.photos >= MIN_HOLDOUT_COUNT, "the update was not validated"
    assert 0 < fit_statistics.call_count <= 13
