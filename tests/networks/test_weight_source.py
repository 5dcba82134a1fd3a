"""The architecture and the preprocessing that a file name or a config.json implies."""

import json
import shutil
from pathlib import Path

import pytest
import timm

from composite.errors import DataError, SettingsError
from composite.networks.weight_source import find_weight_source, read_weights_config

PREPROCESSING = {"mean": [0.1] * 3, "std": [0.2] * 3, "input_size": [3, 96, 96]}


@pytest.fixture
def weights_directory(weights_path):
    Path("weights").mkdir()
    shutil.copy(weights_path, "weights/test_vit.safetensors")
    return Path("weights")


@pytest.mark.parametrize("backbone", ["weights", "weights/test_vit.safetensors"])
@pytest.mark.parametrize("content", [b"", b'{"architecture": "test_vit"', b"\xff\xff\xff"])
def test_find_weight_source_rejects_malformed_config(weights_directory, backbone, content):
    (weights_directory / "config.json").write_bytes(content)
    with pytest.raises(DataError, match=r"config\.json is not valid JSON"):
        find_weight_source(backbone)


def write_config(architecture, **fields):
    config = {"architecture": architecture, "pretrained_cfg": PREPROCESSING} | fields
    Path("weights/config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", [None, "test_vit"])
@pytest.mark.parametrize("architecture", ["test_vit2", None])
def test_weights_file_ignores_unrelated_config(weights_directory, name, architecture):
    write_config(architecture, model_args={"depth": 1})
    assert read_weights_config("weights/test_vit.safetensors", name) == ("test_vit", {})


@pytest.mark.parametrize("weights", ["weights", "weights/test_vit.pth", "weights/model.bin"])
def test_weights_use_preprocessing_of_own_config(weights_directory, weights):
    write_config("test_vit", model_args={"drop_rate": 0.1, "img_size": 96, "global_pool": "token"})
    Path(weights).touch()
    assert read_weights_config(weights, None) == ("test_vit", PREPROCESSING)
    assert find_weight_source(weights).image_size == 96


def test_unknown_architecture_is_rejected(weights_directory):
    write_config("custom_net", model_args={"depth": 1})
    with pytest.raises(SettingsError, match="'custom_net', which timm does not have"):
        find_weight_source("weights")


def test_directory_of_other_architecture_is_rejected(weights_directory):
    write_config("test_vit2")
    with pytest.raises(SettingsError, match="weights of test_vit2, not test_vit"):
        find_weight_source("test_vit", "weights")


@pytest.mark.parametrize("backbone", ["weights", "weights/test_vit.safetensors", "hf-hub:a/b"])
@pytest.mark.parametrize("key", ["act_layer", "num_heads", "global_pool", "depth"])
def test_model_args_are_rejected(weights_directory, monkeypatch, backbone, key):
    write_config("test_vit", model_args={key: 1, "drop_rate": 0.1})
    monkeypatch.setattr(
        timm.models._hub, "download_from_hf", lambda *_, **__: "weights/config.json"
    )
    with pytest.raises(SettingsError, match=rf"changes test_vit with model_args \({key}\)"):
        find_weight_source(backbone)


@pytest.mark.parametrize(
    ("file_name", "expected_name", "expected_mean"),
    [
        ("resnet18d.ra4_e3600_r224_in1k.safetensors", "resnet18d.ra4_e3600_r224_in1k", (0.5,) * 3),
        ("resnet18d.ra4_e3600_r224_in1k-1a2b.pth", "resnet18d.ra4_e3600_r224_in1k", (0.5,) * 3),
        ("resnet18d.epoch3.pth", "resnet18d", None),
        ("resnet18d-1a2b.pth", "resnet18d", None),
    ],
)
def test_file_name_keeps_registered_tag(file_name, expected_name, expected_mean):
    name, preprocessing = read_weights_config(file_name, None)
    assert (name, preprocessing.get("mean")) == (expected_name, expected_mean)
    assert read_weights_config(file_name, "resnet18d") == ("resnet18d", preprocessing)
