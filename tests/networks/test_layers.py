"""The layers of the backbones."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.networks.layers import PatchWhitening


def test_patch_whitening_decorrelates_patches():
    layer, inputs = PatchWhitening(), F.avg_pool2d(torch.randn(300, 3, 18, 18), 3, 1)
    layer.fit(inputs, epsilon=0)
    outputs = layer(F.pad(inputs, (1, 1, 1, 1)))[:, :, 1::2, 1::2]  # the fitted patches
    patches = outputs.movedim(1, -1).flatten(0, 2)
    assert_close(patches.T @ patches / len(patches), torch.eye(48), atol=1e-3, rtol=0)
