"""Batched augmentation, on the device of the images.

Randomness is an argument, and every shape is static, so that a CUDA graph can replay it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.runtime.rng import seed_global_generator
from composite.settings.schema import AugmentSettings

NOISE_WIDTH = 10
"""Uniform random numbers in [0, 1) per image: 6 for `augment_batch`, then 4 for `mix_batch`."""
MAX_PAIR_CLASS_COUNT = 5000
"""Above 100 classes, several pairs of classes share one label."""

_DISTORTION_GROUP_COUNT = 32  # per batch; each group draws its own RandAugment operations


class MixedBatch(NamedTuple):
    """labels: (n,) each image's main class. targets: (n, labels) probabilities, with CutMix."""

    inputs: Tensor
    labels: Tensor
    targets: Tensor | None


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Map (n, 3, h, w) uint8 `pixels` to channels-last floats in [-2, 2], of variance near 1."""
    return pixels.to(torch.float32, memory_format=torch.channels_last).div_(63.75).sub_(2)


def resize_inputs(inputs: Tensor, size: int) -> Tensor:
    return inputs if size == inputs.shape[-1] else F.interpolate(inputs, size, mode="bilinear")


def distort_pixels(pixels: Tensor, operation_count: int, generator: torch.Generator) -> Tensor:
    """Apply RandAugment. Its rotations of at most 9 degrees keep the rotation classes distinct."""
    if not operation_count:
        return pixels
    from torchvision.transforms.v2 import RandAugment  # slow to import

    transform = RandAugment(operation_count, magnitude=9, fill=128)
    with seed_global_generator(int(torch.randint(2**62, (), generator=generator))):
        return torch.cat([transform(group) for group in pixels.chunk(_DISTORTION_GROUP_COUNT)])


def augment_batch(
    pixels: Tensor, noise: Tensor, settings: AugmentSettings, size: int, min_crop: float = 1
) -> Tensor:
    """Map (n, 3, s, s) uint8 `pixels` and (n, NOISE_WIDTH) `noise` to inputs of `size` pixels.

    Each is a reflection-padded crop of at least `min_crop` of the side, flipped and jittered.
    """
    side, padding = pixels.shape[-1], round(settings.shift * pixels.shape[-1])
    crop, flip, contrast, brightness = noise[:, 2:6, None].unbind(1)
    crop = (side * (1 - (1 - min_crop) * crop)).round()
    starts = (noise[:, :2] * (side - crop + 2 * padding + 1)).floor() - padding
    axis = (torch.arange(size, device=pixels.device) + 0.5) * crop / size - 0.5
    columns = torch.where(flip < 0.5, axis, axis.flip(1)) if settings.mirror else axis
    grid = torch.stack(torch.broadcast_tensors(columns[:, None], axis[:, :, None]), -1)
    grid = (grid + starts[:, None, None]) * (2 / (side - 1)) - 1
    inputs = F.grid_sample(normalize_pixels(pixels), grid, "bilinear", "reflection", True)
    if settings.jitter:
        inputs.mul_(1 + settings.jitter * (2 * contrast[..., None, None] - 1))
        inputs.add_(2 * settings.jitter * (2 * brightness[..., None, None] - 1))
    return inputs.contiguous(memory_format=torch.channels_last)


def count_labels(class_count: int, settings: AugmentSettings) -> int:
    """Return the number of labels of `mix_batch`: the classes, their rotations and their pairs."""
    pair_count = min(class_count * (class_count - 1) // 2, MAX_PAIR_CLASS_COUNT)
    return class_count * (4 if settings.rotated else 1) + (pair_count if settings.paired else 0)


def mix_batch(
    inputs: Tensor, labels: Tensor, noise: Tensor, class_count: int, settings: AugmentSettings
) -> MixedBatch:
    """Overwrite the leading rows of shuffled `inputs` with rotations, then pairs, then CutMix.

    An image rotated by k quarter turns gets the label `label + k * class_count`. A pair is a blend
    of two images, and its label depends on both classes.
    """
    originals, label_count = labels, count_labels(class_count, settings)
    labels, count = labels.clone(), int(len(inputs) * settings.rotated / 3)
    pair_rows = slice(3 * count, 3 * count + int(len(inputs) * settings.paired))
    if pair_count := pair_rows.stop - pair_rows.start:
        first, second = originals[pair_rows], originals[-pair_count:]
        weights = 0.4 + 0.2 * noise[pair_rows, 6, None, None, None]
        inputs[pair_rows] = inputs[pair_rows].lerp(inputs[-pair_count:], weights)
        high, low = first.maximum(second), first.minimum(second)
        pair_indices = (high * (high - 1) // 2 + low) % MAX_PAIR_CLASS_COUNT
        labels[pair_rows] = torch.where(high == low, low, label_count - 1 - pair_indices)
    for turns in (1, 2, 3) if count else ():
        rows = slice((turns - 1) * count, turns * count)
        inputs[rows] = inputs[rows].rot90(turns, (2, 3))
        labels[rows] += turns * class_count
    if not (count := int(len(inputs) * settings.cutmix)):
        return MixedBatch(inputs, labels, None)
    rows = slice(pair_rows.stop, pair_rows.stop + count)
    mask = _create_square_masks(noise[rows, 7:], inputs.shape[-1])
    inputs[rows] = inputs[rows].lerp(inputs[rows].flip(0), mask)
    targets = inputs.new_zeros(len(inputs), label_count).scatter_(1, labels[:, None], 1)
    targets[rows] = targets[rows].lerp(targets[rows].flip(0), mask.mean((2, 3)))
    return MixedBatch(inputs, labels, targets)


def _create_square_masks(noise: Tensor, size: int) -> Tensor:
    """Map (n, 3) `noise` to (n, 1, size, size) masks of one square, of at most half the area."""
    side = (noise[:, :1, None] / 2).sqrt()
    starts = noise[:, 1:, None] * (1 - side)
    axis = (torch.arange(size, device=noise.device) + 0.5) / size
    in_rows, in_columns = ((axis >= starts) & (axis < starts + side)).unbind(1)
    return (in_rows[:, None, :, None] & in_columns[:, None, None]).float()
