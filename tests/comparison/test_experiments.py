"""The methods and controls of a comparison."""

import tomllib

import pytest

from composite.comparison.experiments import list_experiments, list_notes
from composite.data.benchmarks import BENCHMARKS
from composite.errors import SettingsError
from composite.settings.overrides import list_named_configs, read_config
from composite.trainers.methods import METHODS


def test_paper_config_shares_one_control_except_for_own_base_networks():
    experiments = list_experiments("cifar100", [], [read_config("paper")], 5)
    own_controls = [f"frozen (as {name})" for name in ("lucir", "fact", "nc-fscil")]
    assert [e.label for e in experiments if not e.control] == ["frozen", *own_controls]
    assert {e.label for e in experiments} > set(METHODS)
    assert [e.label for e in experiments if e.draw_count != 5] == ["joint"]
    assert list_notes(experiments, is_default_list=True) == []


@pytest.mark.parametrize("config", list_named_configs())
def test_default_methods_are_accepted_with_packaged_config(config):
    """A config that is named after a data set is checked on that one only."""
    for dataset in [config] if config in BENCHMARKS else BENCHMARKS:
        experiments = list_experiments(dataset, [], [read_config(config)], 5)
        skipped = set(METHODS) - {experiment.label for experiment in experiments}
        assert skipped == (
            {"finetune", "joint", "topic", "fact", "nc-fscil"} if config == "pretrained" else set()
        )


def test_default_methods_exclude_those_that_train_pretrained_backbone():
    overrides = [{"network.backbone": "test_vit"}]
    experiments = list_experiments("digits", [], overrides, 1)
    expected = "Skipped, as invalid with this pretrained backbone: finetune, joint, fact, nc-fscil"
    assert list_notes(experiments, is_default_list=True) == [expected]
    with pytest.raises(SettingsError, match="entirely frozen"):
        list_experiments("digits", ["finetune"], overrides, 1)


@pytest.mark.parametrize(
    "listed_method", ["erdil-star", "frozen", "finetune", "lucir", "topic", "fact", "nc-fscil"]
)
def test_listed_settings_preserve_every_method(run_cli, listed_method):
    options = ["--dataset", "digits", "--method", listed_method, "--set", "base.epochs=3"]
    listing = tomllib.loads(run_cli("train", "--list-settings", *options).stdout)
    expected = list_experiments("digits", [], [{"base.epochs": 3}], 1)
    assert list_experiments("digits", [], [listing], 1) == expected


@pytest.mark.parametrize(
    ("methods", "overrides"),
    [
        (["erl", "erl-ml"], {"increment.loss.terms.margin": 0}),
        (["erl", "erl-nce:draws=2"], {"increment.replay_shots": 50}),
        (["dl", "fdl"], {"increment.steps": 0}),
        (["erdil-star", "frozen"], {"increment.steps": 0}),
        (["erl", "erl-ml"], {"for": {"erl": {"increment.loss.terms.margin": 1}}}),
    ],
)
def test_methods_with_identical_settings_are_rejected(methods, overrides):
    with pytest.raises(SettingsError, match=f"{methods[0]} and .* have identical settings"):
        list_experiments("digits", methods, [overrides], 1)


def test_notes_name_overridden_definitions_and_identical_ablations():
    ablation = "erl:increment.loss.terms.margin=1"
    overrides = {"classifier": "ncm", "for": {"joint": {"increment.steps": 5}}}
    experiments = list_experiments("digits", ["joint", "sdc", "erl-ml", ablation], [overrides], 1)
    assert list_notes(experiments, is_default_list=False) == [
        "--config or --set overrides these settings of joint: classifier",
        "--config or --set overrides these settings of erl-ml: classifier",
        f"--config or --set overrides these settings of {ablation}: classifier",
        f"erl-ml and {ablation} have identical settings",
    ]


def test_control_has_no_calibrator():
    teen, control = list_experiments("digits", ["teen"], [], 1)
    assert (teen.settings.space.calibrator, control.settings.space.calibrator) == ("teen", "none")


def test_sweep_defaults_to_one_method_and_keeps_list_values():
    experiments = list_experiments("digits", [], [], 1, {"network.projector": [[8, 4], []]})
    assert [(e.label, e.settings.network.projector) for e in experiments if e.control] == [
        ("erdil-star:network.projector=[8,4]", (8, 4)),
        ("erdil-star:network.projector=[]", ()),
    ]
