import pytest
import torch

from composite.networks.timm_backbone import TimmBackbone

ARCHITECTURES = [
    *("test_vit", "test_vit2", "test_resnet", "test_convnext", "test_efficientnet"),
    "vit_small_patch16_dinov3",
]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_untrained_tail_reproduces_pretrained_blocks(name):
    backbone, images = TimmBackbone(name, 64), torch.randn(2, 3, 64, 64)
    input_shape, tail = backbone.probe_tail(3), backbone.create_tail(3)
    with torch.no_grad():
        frozen, tuned = backbone.copy_with_tail(tail)(images).split([backbone.width, tail.width], 1)
        exposed = backbone.copy_with_tail(tail, exposes_tokens=True)(images)
        assert frozen.equal(backbone(images))
    assert exposed.shape[1] == backbone.width + tail.width + input_shape.numel()
    torch.testing.assert_close(tuned, exposed[:, backbone.width :][:, : tail.width])


def test_probe_rejects_tail_that_differs_from_network():
    backbone = TimmBackbone("test_resnet", 64)
    backbone.network.feature_info[-2]["module"] = "layer2"  # the tail then repeats layer3
    assert backbone.probe_tail(3) is None


def test_patch_dropout_estimates_full_patch_mean():
    backbone = TimmBackbone("test_vit", 160)
    tail, tokens = backbone.create_tail(3), torch.randn(4, *backbone.probe_tail(3))
    generator = torch.Generator().manual_seed(0)
    estimates = torch.stack([tail.run_training_step(tokens, 0.25, generator) for _ in range(50)])
    cosines = torch.cosine_similarity(estimates[..., 64:], tail(tokens)[:, 64:], dim=-1)
    mean_cosines = torch.cosine_similarity(estimates.mean(0)[:, 64:], tail(tokens)[:, 64:])
    assert cosines.max() < 0.95 < mean_cosines.min()
