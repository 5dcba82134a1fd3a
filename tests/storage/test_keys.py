"""The literal keys of each stored file. Renaming an attribute or a submodule must not change them.

Each test checks a released model and a newly trained one, which can have more keys.
"""

from itertools import product

import pytest
from safetensors import safe_open

from composite.memory import archive, store
from composite.storage.repository import read_manifest
from composite.storage.tensor_files import get_group_path
from composite.trainers import base
from support import SAVED_MODELS_DIRECTORY


def join_keys(*components):
    """Return all dotted keys with one of the space-separated names of each of `components`."""
    return set(map(".".join, product(*map(str.split, components))))


def list_convnet_keys(prefix):
    units = "0 1.0 1.1.layers.0 1.1.layers.1 2.0"
    tensors = "0.weight 1.weight 1.bias 1.running_mean 1.running_var 1.num_batches_tracked"
    return join_keys(prefix, units, tensors)


def list_branch_keys(prefix, projector_layers="0"):
    keys = {"head.common", "head.scale", *join_keys("projector", projector_layers, "weight")}
    return {prefix + key for key in keys}


DIGITS_SETTINGS = {"network.projector": [8], "increment.steps": 5}
SPLIT_KEYS = {"0", "1", "2", "held_out", "test"}
GRAPH_KEYS = {"shared", "features", "labels", "is_shot", "hashes"}
CLASS_KEYS = {"means", "counts", "tightness", "proxies"}
WHITENING_KEYS = join_keys("whiten_backbone whiten_output", "centre matrix")
VIT_BLOCK_LAYERS = "norm1 attn.qkv attn.proj norm2 mlp.fc1 mlp.fc2"
TIMM_TRUNK_KEYS = {
    "trunk.0.colours",
    *join_keys("trunk.0.network", "cls_token pos_embed"),
    *join_keys("trunk.0.network", "patch_embed.proj norm", "weight bias"),
    *join_keys("trunk.0.network.blocks", "0 1 2 3 4 5", VIT_BLOCK_LAYERS, "weight bias"),
}


TAIL_KEYS = {
    *join_keys("trunk.0.tail", "trained_hashes norm.weight norm.bias"),
    *join_keys("trunk.0.tail.blocks", "0 1 2", VIT_BLOCK_LAYERS, "weight bias"),
}


def read_keys(directory):
    keys = {}
    for name, checksum in read_manifest(directory).files.items():
        with safe_open(get_group_path(directory, name, checksum), "pt") as file:
            keys[name] = set(file.keys())
    return keys


def test_stored_keys_match_release_with_gas(train_digits):
    expected = {
        "split": SPLIT_KEYS,
        "base": list_convnet_keys("trunk") | list_branch_keys("branch.") | WHITENING_KEYS,
        "graph": GRAPH_KEYS,
        "gas": {"centres", "variances", "ages"},
        **dict.fromkeys(["new-1", "new-2", "new-3"], list_branch_keys("")),
        **dict.fromkeys(["classes-1", "classes-2"], CLASS_KEYS),
        "classes-3": CLASS_KEYS | {"known"},
    }
    model = train_digits(DIGITS_SETTINGS | {"memory.gas_nodes": 20}, method="topic")
    assert read_keys(SAVED_MODELS_DIRECTORY / "format-2-gas") == expected
    expected["classes-3"] |= {"uses_log_norms"}
    assert read_keys(model.directory) == expected


def test_stored_keys_match_release_without_shared_stages(train_digits):
    expected = {
        "split": SPLIT_KEYS,
        "base": list_convnet_keys("branch.stages") | list_branch_keys("branch.") | WHITENING_KEYS,
        "graph": GRAPH_KEYS,
        "new-1": list_convnet_keys("stages") | list_branch_keys(""),
        "classes-1": CLASS_KEYS | {"known"},
    }
    model = train_digits(DIGITS_SETTINGS | {"network.shared_stages": 0, "memory.per_class": 3})
    model.remove("7")
    model.save()
    assert read_keys(SAVED_MODELS_DIRECTORY / "format-2-unshared") == expected
    expected["classes-1"] |= {"uses_log_norms"}
    assert read_keys(model.directory) == expected


def test_stored_keys_match_release_with_checkpoint(train_digits, monkeypatch, tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected = {
        "split": SPLIT_KEYS,
        "checkpoint": {
            *("exemplars", "vertices", "proxies", "loop.done"),
            *join_keys("loop.0", "0 1 2 3 4", "momentum"),
            *join_keys("loop.1", "0 1 2 3 4 5 6 7 8 9 10 11", "step exp_avg exp_avg_sq"),
            *list_convnet_keys("network.0"),
            *list_branch_keys("network.1."),
        },
    }
    monkeypatch.setattr(base, "build_initial_state", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_digits(DIGITS_SETTINGS, model="interrupted")
    assert read_keys(SAVED_MODELS_DIRECTORY / "format-2-checkpoint") == expected
    assert read_keys(tmp_path / "interrupted") == expected


def test_stored_keys_match_release_with_timm_trunk_and_archive(train_photos, monkeypatch):
    expected = {
        "split": {"held_out", "test"},
        "base": TIMM_TRUNK_KEYS | list_branch_keys("branch.", "down up"),
        "graph": GRAPH_KEYS,
        "archive": {"labels", "hashes"},
        **dict.fromkeys(["block-0", "block-1"], frozenset({"shared"})),
        "new-1": list_branch_keys("", "down up"),
        "classes-1": CLASS_KEYS | {"known"},
        "whitening-1": WHITENING_KEYS,
    }
    monkeypatch.setattr(store, "MAX_GRAPH_SIZE", 40)
    monkeypatch.setattr(archive, "MAX_BLOCK_SIZE", 10)
    model = train_photos(dict.fromkeys(["apple", "bean", "date", "fig"], 15))
    assert read_keys(SAVED_MODELS_DIRECTORY / "format-2-archive") == expected
    expected["base"] |= TAIL_KEYS
    expected["classes-1"] |= {"uses_rivalry"}
    assert read_keys(model.directory) == expected
