"""Pretrained weights load in full, or the error names the keys that do not."""

from pathlib import Path

import pytest
import timm
import torch
from torch.testing import assert_close

from composite.errors import DataError
from composite.networks.timm_backbone import TimmBackbone


def load_checkpoint(checkpoint, name="test_resnet"):
    torch.save(checkpoint, "weights.pth")
    backbone = TimmBackbone(name, 64)
    backbone.load_weights("weights.pth")
    return backbone.network.state_dict()


def create_weights(name="test_resnet", **options):
    return timm.create_model(name, **options).state_dict()


def add_prefix(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: w,
        lambda w: {k: v for k, v in w.items() if not k.startswith("fc.")},
        lambda w: {k: v for k, v in w.items() if "num_batches_tracked" not in k},
        lambda w: add_prefix("module.", w),
        lambda w: add_prefix("backbone.", w) | {"projector.weight": torch.ones(1)},
        lambda w: {"state_dict": add_prefix("model.encoder.", w), "epoch": 3},
        lambda w: {"model_state_dict": w, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda w: {"net": add_prefix("module.", w), "accuracy": 0.9},
    ],
)
def test_wrapped_weights_load_exactly(wrap):
    weights = create_weights(num_classes=7)
    expected = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    assert_close(dict(load_checkpoint(wrap(weights))), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("create_checkpoint", "message"),
    [
        (dict, r"keys are missing \(cls_token, pos_embed, .*, \.\.\.\)"),
        (create_weights, r"keys are missing \(cls_token"),
        (lambda: create_weights("test_vit", depth=5), r"12 keys are missing \(blocks\.5\."),
        (lambda: create_weights("test_vit", depth=7), r"not in this architecture \(blocks\.6\."),
        (lambda: create_weights("test_vit", embed_dim=32), "size mismatch for cls_token"),
        (
            lambda: dict.fromkeys(["teacher", "student"], create_weights("test_vit")),
            "keys are missing",
        ),
        (
            lambda: create_weights("test_vit") | {"norm.bias": torch.full((64,), torch.nan)},
            r"not finite \(norm\.bias\)",
        ),
    ],
)
def test_mismatched_weights_are_rejected(create_checkpoint, message):
    with pytest.raises(DataError, match=message):
        load_checkpoint(create_checkpoint(), "test_vit")


def test_incomplete_directory_is_rejected():
    network = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(network, "weights", safe_serialization=False)
    weights = {k: v for k, v in network.state_dict().items() if k != "bn1.running_var"}
    torch.save(weights, Path("weights/pytorch_model.bin"))
    with pytest.raises(DataError, match=r"missing \(bn1\.running_var\)"):
        TimmBackbone("test_resnet", 64).load_weights("weights")


def test_incomplete_download_is_rejected(monkeypatch):
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: {})
    with pytest.raises(DataError, match=r"from the Hugging Face hub: \d+ keys are missing"):
        TimmBackbone("test_resnet", 64).load_weights("")
