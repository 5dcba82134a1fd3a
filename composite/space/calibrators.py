"""The registry of calibrators, which move the prototypes before the few-shot offset applies."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from composite.settings.options import bind_options
from composite.settings.schema import Fraction, Options, SpaceSettings
from composite.space.calibration import CalibratedPrototypes, apply_few_shot_offset
from composite.space.prototypes import Prototypes


class TeenOptions(Options):
    shift: Fraction = 0.1
    """The weight of the base prototypes in a calibrated prototype."""
    scale: PositiveFloat = 16
    """The base prototypes' weights are the softmax of this multiple of their cosines."""


def shift_toward_base(prototypes: Prototypes, options: TeenOptions) -> Tensor:
    """Move each novel prototype toward the similar base ones (TEEN, Wang et al., NeurIPS 2023)."""
    base, novel = F.normalize(prototypes.means).tensor_split([prototypes.base_count])
    targets = F.normalize((options.scale * novel @ base.T).softmax(1) @ base)
    return torch.cat([base, novel.lerp(targets, options.shift)])


def _get_means(prototypes: Prototypes) -> Tensor:
    return prototypes.means


CALIBRATORS: dict[str, Callable[..., Tensor]] = {"none": _get_means, "teen": shift_toward_base}


def calibrate_prototypes(prototypes: Prototypes, space: SpaceSettings) -> CalibratedPrototypes:
    """Apply `space.calibrator`, and then the few-shot offset."""
    means = bind_options(CALIBRATORS, space.calibrator, "calibrator", space.options)(prototypes)
    moved = replace(prototypes, means=means)
    return apply_few_shot_offset(moved, space.calibration, space.calibration_floor)
