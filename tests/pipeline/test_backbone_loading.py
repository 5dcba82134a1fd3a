"""Resolution and loading of the timm model that `backbone` names."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch

import composite
from composite.data.decoder import decode_image
from composite.errors import DataError, SettingsError
from composite.networks.branch import build_network
from composite.trainers.resolver import resolve_settings
from support.images import generate_image, write_dataset


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_mambaout", "test_vit3"])
def test_trunk_matches_timm_model_from_local_directory(name):
    network = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(network, "weights", safe_serialization=True)
    write_dataset("dataset", {"fig": 2, "jam": 2})
    composite.train("dataset", backbone="weights", verbose=False)
    shutil.rmtree("weights")

    model = composite.load()

    pixels = torch.tensor(decode_image(generate_image("fig", 0), 160).pixels).permute(2, 0, 1)[None]
    mean, std = (torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    tokens = network.forward_features((pixels / 255 - mean) / std)
    expected = network.forward_head(tokens, pre_logits=True)
    actual = model.state.embedder.compute_trunk_features(pixels)[:, 0, : expected.shape[1]]
    assert torch.cosine_similarity(actual.float(), expected) > 0.99
    assert json.dumps(f"timm/{name}") in (model.directory / "model.json").read_text()


def test_ambiguous_backbone_resolves_to_timm_only_for_directory():
    overrides = {"network.backbone": "resnet18"}
    assert resolve_settings("photos", overrides).network.backbone == "timm/resnet18"
    assert resolve_settings("cifar100", overrides).network.backbone == "resnet18"
    assert "dinov2" in resolve_settings("photos").network.backbone


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("absent", "no backbone 'absent'"),
        ("resnet18.absent", "no timm model"),
        ("custom.pth", "network.weights"),
        ("test_vit.pth", "Cannot load the weights"),
    ],
)
def test_train_rejects_invalid_backbone(backbone, message):
    write_dataset("dataset", {"fig": 1})
    for name in ("custom.pth", "test_vit.pth"):
        Path(name).write_text("no weights")
    with pytest.raises((SettingsError, DataError), match=message):
        composite.train("dataset", backbone=backbone)
    assert not Path("runs").exists()


def test_tagged_file_name_selects_channel_statistics():
    """The default tag of resnet18d has the ImageNet statistics."""
    path = "resnet18d.ra4_e3600_r224_in1k.pth"
    torch.save(timm.create_model("resnet18d").state_dict(), path)
    settings = resolve_settings("photos", {"network.backbone": path})
    (trunk,), _ = build_network(settings.network, 32, pretrained=True)
    assert trunk.channel_statistics.flatten().tolist() == [0.5] * 6


@pytest.mark.parametrize("backbone", ["test_resnet", "hf-hub:owner/name", "resnet18-pretrained"])
def test_train_reports_failed_download(monkeypatch, backbone):
    class ProxyError(Exception):
        """Like the hub client's, it is not an OSError."""

    download = Mock(side_effect=ProxyError("407 Proxy Authentication Required"))
    monkeypatch.setattr(timm.models._hub, "download_from_hf", download)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", download)
    with pytest.raises(DataError, match="407 Proxy Authentication Required"):
        composite.train("digits", model="model", backbone=backbone, verbose=False)
    assert not Path("model").exists()


@pytest.mark.parametrize(("name", "size"), [("test_vit", 50), ("test_convnext", 16)])
def test_train_rejects_image_size_that_backbone_cannot_take(name, size):
    torch.save(timm.create_model(name).state_dict(), f"{name}.pth")
    dataset, settings = {"fig": generate_image("fig", 0)}, {"image_size": size}
    with pytest.raises(SettingsError, match=f"image_size = {size} .* A valid value is 160"):
        composite.train(dataset, backbone=f"{name}.pth", settings=settings, verbose=False)
    assert not Path("runs").exists()
