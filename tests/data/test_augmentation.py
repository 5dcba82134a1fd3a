"""Batched augmentation."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from composite.data.augmentation import (
    NOISE_WIDTH,
    augment_batch,
    count_labels,
    distort_pixels,
    mix_batch,
    normalize_pixels,
    resize_inputs,
)
from composite.runtime.rng import create_generator
from composite.settings.schema import AugmentSettings


def generate_pixels(count, side=8):
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def generate_noise(count):
    return torch.rand(count, NOISE_WIDTH)


def assert_covers_all(inputs, candidates):
    """Each of `inputs` is one of its `candidates`, and each kind of candidate occurs."""
    matches = torch.stack([(c - inputs).abs().flatten(1).amax(1) < 1e-4 for c in candidates])
    assert matches.any(0).all()
    assert matches.any(1).all()


def test_shift_yields_every_crop_of_padded_image():
    pixels, settings = generate_pixels(600), AugmentSettings(shift=0.25, jitter=0)
    inputs = augment_batch(pixels, generate_noise(600), settings, 8)
    padded = F.pad(normalize_pixels(pixels), (2, 2, 2, 2), mode="reflect")
    crops = [padded[:, :, y : y + 8, x : x + 8] for y, x in product(range(5), repeat=2)]
    assert_covers_all(inputs, crops + [crop.flip(3) for crop in crops])


def test_random_crop_covers_every_size_and_offset():
    pixels, settings = generate_pixels(600), AugmentSettings(shift=0, mirror=False, jitter=0)
    inputs = augment_batch(pixels, generate_noise(600), settings, 6, min_crop=0.75)
    crops = [
        resize_inputs(normalize_pixels(pixels)[:, :, y : y + side, x : x + side], 6)
        for side in (6, 7, 8)
        for y, x in product(range(9 - side), repeat=2)
    ]
    assert_covers_all(inputs, crops)


def test_rotation_assigns_separate_class_per_angle():
    originals, labels = torch.randn(24, 3, 8, 8), torch.arange(24) % 5
    settings = AugmentSettings(rotated=0.5)
    inputs, new_labels, _ = mix_batch(originals.clone(), labels, generate_noise(24), 5, settings)
    assert (new_labels % 5).equal(labels)
    assert (new_labels // 5).bincount().tolist() == [12, 4, 4, 4]
    for before, after, label in zip(originals, inputs, new_labels, strict=True):
        assert after.equal(before.rot90(int(label) // 5, (1, 2)))


@pytest.mark.parametrize("rotated", [0, 0.25])
def test_each_pair_of_classes_has_own_label(rotated):
    """An image is one-hot in its class, so a blend shows its two classes and their weights."""
    labels, settings = torch.randint(4, (800,)), AugmentSettings(rotated=rotated, paired=0.25)
    originals = F.one_hot(labels).float()[:, :, None, None].repeat(1, 1, 2, 2)
    inputs, new_labels, _ = mix_batch(originals, labels, generate_noise(800), 4, settings)
    weights, first_pair_label = inputs[:, :, 0, 0], 16 if rotated else 4
    is_pair = (weights > 0).sum(1) == 2
    assert is_pair.equal(new_labels >= first_pair_label)
    assert (weights[is_pair].amax(1) <= 0.6).all()
    assert (new_labels[~is_pair] % 4).equal(weights[~is_pair].argmax(1))
    pairs = torch.cat([weights[is_pair] > 0, new_labels[is_pair, None]], 1).unique(dim=0)
    assert sorted(pairs[:, -1].tolist()) == list(range(first_pair_label, count_labels(4, settings)))


def test_pair_labels_are_bounded_for_many_classes():
    labels, settings = torch.randint(5000, (400,)), AugmentSettings(rotated=0, paired=0.25)
    batch = mix_batch(torch.zeros(400, 3, 2, 2), labels, generate_noise(400), 5000, settings)
    assert count_labels(5000, settings) == 10_000 > batch.labels.max()
    assert (batch.labels[:100] >= 5000).all()


def test_cutmix_targets_are_area_fractions():
    labels, settings = torch.randint(5, (40,)), AugmentSettings(rotated=0, cutmix=0.5)
    originals = F.one_hot(labels, 5).float()[:, :, None, None].repeat(1, 1, 16, 16)
    inputs, new_labels, targets = mix_batch(originals, labels, generate_noise(40), 5, settings)
    torch.testing.assert_close(targets, inputs.mean((2, 3)))
    assert new_labels.equal(labels)
    assert 10 <= (targets.amax(1) < 1).sum() <= 20


def test_distortions_vary_within_batch_and_depend_only_on_generator():
    pixels, global_state = generate_pixels(1).repeat(64, 1, 1, 1), torch.get_rng_state()
    first, second = (distort_pixels(pixels, 2, create_generator(seed)) for seed in (0, 1))
    assert torch.get_rng_state().equal(global_state)
    torch.rand(1)
    assert distort_pixels(pixels, 2, create_generator(0)).equal(first)
    assert not first.equal(second)
    assert len(first.flatten(1).unique(dim=0)) > 16


@pytest.mark.parametrize("count", [2, 33, 100])
def test_distortions_preserve_batch_order(count):
    """The label is the index of the brightest channel, which one operation cannot change."""
    labels = torch.randint(3, (count,), generator=create_generator(count))
    pixels = (50 + 100 * F.one_hot(labels, 3)).byte()[:, :, None, None].repeat(1, 1, 16, 16)
    assert distort_pixels(pixels, 1, create_generator(0))[:, :, 8, 8].argmax(1).equal(labels)
