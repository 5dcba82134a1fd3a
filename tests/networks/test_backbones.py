"""The backbones that load or fit weights before training."""

import timm
import torch
from torch.testing import assert_close
from torchvision.transforms.functional import normalize

import composite
from composite.data.augmentation import normalize_pixels
from composite.networks.branch import build_network
from composite.networks.layers import PatchWhitening
from composite.settings.schema import NetworkSettings


def test_pretrained_resnet_matches_timm(monkeypatch):
    """Random weights replace the download."""
    create_model, reference = timm.create_model, timm.create_model("resnet18", num_classes=0).eval()
    for weight in reference.parameters():
        weight.detach().add_(0.02 * torch.randn_like(weight))

    def create_offline_model(name, pretrained=False, **options):
        return reference if pretrained else create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_offline_model)
    settings = NetworkSettings(backbone="resnet18-pretrained", crop=0.875, projector=())
    trunk, _ = build_network(settings, 32, pretrained=True)
    pixels = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    statistics = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    expected = reference(normalize(pixels[..., 4:60, 4:60] / 255, *statistics))
    assert_close(trunk.eval()(normalize_pixels(pixels)), expected, atol=1e-3, rtol=1e-3)


def test_poolnet_fits_and_saves_patch_whitening(train_digits):
    model = train_digits({"image_size": 16, "base.epochs": 2}, backbone="poolnet")
    buffers = model.state.embedder.trunk.named_buffers()
    (filters,) = (buffer for name, buffer in buffers if name.endswith(".filters"))
    assert not filters.equal(PatchWhitening().filters)
    assert composite.evaluate(composite.load(model.directory)) == composite.evaluate(model)
