"""TEEN's calibration."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.settings.schema import SpaceSettings
from composite.space.calibrators import calibrate_prototypes
from composite.space.prototypes import Prototypes


def test_teen_matches_reference_after_base_class_is_removed():
    prototypes = Prototypes.from_embeddings(torch.randn(4, 6), torch.arange(4), tuple("abcd"))
    prototypes = prototypes.add_embeddings(torch.randn(2, 6), torch.tensor([4, 5]), tuple("abcdef"))
    prototypes = prototypes.select_classes(torch.arange(6) != 1)
    expected = F.normalize(prototypes.means)
    for row in (3, 4):
        target = sum((2 * expected[row] @ base).exp() * base for base in expected[:3])
        expected[row] = 0.7 * expected[row] + 0.3 * target / target.norm()

    space = SpaceSettings(calibrator="teen", options={"teen": {"shift": 0.3, "scale": 2}})

    assert_close(calibrate_prototypes(prototypes, space).vectors, expected)
