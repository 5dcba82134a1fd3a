"""The typed options of a plugin's parts, in settings, cache keys and saved models."""

import csv
import json
import tomllib
from pathlib import Path
from statistics import mode

import pytest

import composite
from composite.comparison.cache_keys import CacheKeys
from composite.comparison.experiments import derive_base_settings
from composite.errors import SettingsError
from composite.runtime.plugins import load_plugin
from composite.runtime.records import read_log
from composite.trainers.resolver import resolve_settings
from support.registries import restore_registries

PLUGIN = """
from __future__ import annotations
import torch
from composite.extend import CALIBRATORS, CLASSIFIERS, OBJECTIVES, TERMS, Objective, Options

class Amount(Options):
    value: int = 1

class Offset(Objective):
    def __init__(self, *arguments, options: Amount):
        super().__init__(*arguments)
        self.offset = torch.nn.Parameter(torch.tensor(float(options.value)))

    def compute_outputs(self, inputs, labels, noise):
        return self.network(inputs)[1], {"offset": self.offset}

    def finish_training(self):
        self.head.tensors["offset"] = self.offset

def compute_term(step, settings, options: Amount):
    return options.value * step.extras["offset"]

def roll_prototypes(prototypes, options: Amount):
    return prototypes.means.roll(options.value, 0)

def predict_constant(classifier, trunk_features, options: Amount):
    return torch.full((len(trunk_features),), options.value)

OBJECTIVES["offset"], TERMS["offset"] = Offset, compute_term
CALIBRATORS["roll"], CLASSIFIERS["constant"] = roll_prototypes, predict_constant
"""
PARTS = {
    "base.objective": "offset",
    "base.loss.terms.offset": 1,
    "space.calibrator": "roll",
    "classifier": "constant",
}
OPTION_KEYS = [
    "base.options.offset.value",
    "base.loss.options.offset.value",
    "space.options.roll.value",
    "options.constant.value",
]


@pytest.fixture
def plugin_path():
    (path := Path("parts.py")).write_text(PLUGIN)
    with restore_registries():
        yield path


def list_arguments(settings):
    pairs = (("--set", f"{key}={value}") for key, value in settings.items())
    return ["--dataset", "digits", "--plugin", "parts.py", *(x for pair in pairs for x in pair)]


def test_model_needs_plugin_only_for_parts_that_it_runs(plugin_path, run_cli, test_images):
    values = dict(zip(OPTION_KEYS, (50, 2, 1, 3), strict=True))
    short = {"base.epochs": 2, "increment.steps": 0}
    with restore_registries():
        arguments = list_arguments(PARTS | values | short)
        result = json.loads(run_cli("train", *arguments, "--model", "m", "--json").stdout)
    assert [name for name, accuracy in result["per_class"].items() if accuracy] == ["3"]
    assert read_log(Path("m"))[0]["terms"]["offset"] == pytest.approx(100, abs=1)

    model = composite.load("m")
    assert 49 < model.state.embedder.new_branch.head.tensors["offset"] < 50
    assert composite.evaluate(model, "softmax").accuracy > 50
    assert "no classifier 'constant'" in run_cli("eval", "--model", "m", status=1).stderr
    with pytest.raises(SettingsError, match=r"no calibrator 'roll'.*--plugin FILE"):
        model.predict(test_images.pixels[:1])
    options = ["--model", "m", "--classifier", "ncm", "--predictions", "out.csv"]
    run_cli("eval", *options, "--plugin", plugin_path)
    with Path("out.csv").open(newline="") as file:
        shifts = [int(row["session_3"]) - int(row["label"]) for row in csv.DictReader(file)]
    assert mode(shifts) == 1


def test_listed_settings_include_defaults_and_reproduce_them(plugin_path, run_cli):
    listing = tomllib.loads(run_cli("train", "--list-settings", *list_arguments(PARTS)).stdout)
    assert listing["options"] == {"constant": {"value": 1}}
    assert resolve_settings("digits", listing) == resolve_settings("digits", PARTS)


@pytest.mark.parametrize("key", OPTION_KEYS)
def test_option_is_typed_and_enters_cache_keys(plugin_path, key):
    load_plugin(plugin_path)
    compute_key = CacheKeys().compute_key
    default, changed = (resolve_settings("digits", PARTS, {key: value}) for value in (1, 2))
    assert compute_key(default) != compute_key(changed)
    is_shared = derive_base_settings(default) == derive_base_settings(changed)
    assert is_shared != key.startswith("base.")
    with pytest.raises(SettingsError, match=f"{key} = 1.5: it should be a valid integer"):
        resolve_settings("digits", PARTS, {key: 1.5})
    with pytest.raises(SettingsError, match=f"no setting '{key}s'. Choose from: value"):
        resolve_settings("digits", PARTS, {f"{key}s": 1})


@pytest.mark.parametrize("key", ["base.objective", "space.calibrator", "classifier"])
def test_code_of_part_enters_cache_key(plugin_path, key):
    load_plugin(plugin_path)
    settings, compute_key = resolve_settings("digits", {key: PARTS[key]}), CacheKeys().compute_key
    before = compute_key(settings)
    plugin_path.write_text(PLUGIN + "# changed")
    assert compute_key(settings) != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--plugin absent.py", "existing Python file"),
        ("--set options.absent.value=1", "no classifier 'absent'"),
        ("--set options.ncm.value=1", "has no parameter `options`"),
    ],
)
def test_invalid_part_is_rejected(run_cli, arguments, message):
    assert message in run_cli("train", "--dataset", "digits", *arguments.split(), status=1).stderr
