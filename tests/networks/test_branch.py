"""The split of a network into a trunk and a branch."""

import pytest
import torch
from torch.testing import assert_close

from composite.networks.backbones import BACKBONES
from composite.networks.branch import build_network
from composite.settings.schema import NetworkSettings


@pytest.mark.parametrize("backbone", BACKBONES)
def test_network_output_is_invariant_to_shared_stages(backbone):
    inputs, outputs = torch.randn(2, 3, 32, 32), []
    for boundary in (0, -1, "all"):
        torch.manual_seed(0)
        settings = NetworkSettings(backbone=backbone, shared_stages=boundary, projector=(16, 8))
        trunk, branch = build_network(settings, 32)
        outputs.append(branch.eval()(trunk.eval()(inputs)))
    assert [output.shape for output in outputs[0]] == [(2, branch.pooled_width), (2, 8)]
    assert_close(outputs[0], outputs[1])
    assert_close(outputs[0], outputs[2])
