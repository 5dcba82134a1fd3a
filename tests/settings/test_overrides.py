"""Config files and overrides: their syntax, their precedence and their errors."""

from pathlib import Path

import pytest

from composite.data.benchmarks import BENCHMARKS
from composite.errors import SettingsError
from composite.settings.overrides import (
    flatten_overrides,
    list_named_configs,
    load_dataset_recipe,
    read_config,
)
from composite.settings.schema import Settings
from composite.trainers.resolver import resolve_settings


def list_settings(run_cli, *arguments):
    output = run_cli("train", "--list-settings", "--json", *arguments).stdout
    return Settings.model_validate_json(output)


def test_precedence_is_recipe_then_config_then_options_then_set(run_cli):
    Path("user.toml").write_text("seed = 1\n[base]\nepochs = 7\nbatch_size = 9\n")
    options = ["--dataset", "digits", "--config", "user.toml", "--method", "frozen", "--seed", 2]
    settings = list_settings(run_cli, *options, "--set", "base.epochs=8")
    assert (settings.seed, settings.base.epochs, settings.base.batch_size) == (2, 8, 9)
    assert (settings.network.backbone, settings.increment.steps) == ("convnet-tiny", 0)


def test_conditional_tables_apply_to_matching_dataset_and_method(run_cli):
    tables = {"digits": 2, "cifar100": 3, "erl++": 4}
    text = "".join(f'[for."{name}"]\nseed = {seed}\n' for name, seed in tables.items())
    Path("user.toml").write_text(f"seed = 1\n{text}")
    requests = ["", "--dataset digits", "--dataset digits --method erl++", "--method erl"]
    seeds = [list_settings(run_cli, "--config", "user.toml", *r.split()).seed for r in requests]
    assert seeds == [1, 2, 4, 1]


@pytest.mark.parametrize("name", list_named_configs())
def test_named_config_is_valid_and_changes_settings(name):
    is_changed = [
        resolve_settings(dataset, read_config(name)) != resolve_settings(dataset)
        for dataset in (None, *BENCHMARKS)
    ]
    assert any(is_changed)


def test_mini_imagenet_config_overrides_only_size_and_epochs():
    assert set(flatten_overrides(read_config("mini-imagenet"))) == {"image_size", "base.epochs"}


def test_best_config_keeps_pretrained_backbone_for_directory():
    assert resolve_settings("photos", read_config("best")) == resolve_settings("photos")


def test_pretrained_config_applies_cifar_table_only_when_explicit():
    explicit = resolve_settings("cifar100", read_config("pretrained"))
    implicit = resolve_settings("cifar100", {"network.backbone": "test_vit"})
    assert "vit_base" in explicit.network.backbone
    assert (explicit.space.zoom, implicit.space.zoom, implicit.space.refit) == (0, 0.7, True)


def test_list_settings_round_trips_as_config(run_cli):
    Path("all.toml").write_text(run_cli("train", "--list-settings", "--dataset", "digits").stdout)
    assert list_settings(run_cli, "--config", "all.toml") == load_dataset_recipe("digits")


def test_read_config_accepts_bom_and_crlf():
    Path("user.toml").write_bytes("\ufeff[base]\r\n\r\nepochs = 7\r\n".encode())
    assert read_config("user.toml") == {"base": {"epochs": 7}}


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        (r'"weights\new.pth"', "weights\new.pth"),  # a newline, which the schema rejects
        (r"'C:\Users\a.pth'", r"C:\Users\a.pth"),
        (r'"C:\\users\\a.pth"', r"C:\users\a.pth"),
        (r"'weights\timm'", r"weights\timm"),
        (r"'\\server\share'", r"\\server\share"),
        (r'"\\\\server\\share"', r"\\server\share"),
        (r'"caf\u00e9/a.pth"', "café/a.pth"),
    ],
)
def test_read_config_parses_backslashes_as_standard_toml(literal, expected):
    Path("user.toml").write_text(f"network.weights = {literal}")
    assert read_config("user.toml") == {"network": {"weights": expected}}


@pytest.mark.parametrize(
    ("text", "has_hint"), [(r'network.weights = "C:\Users\a.pth"', True), ("epochs: 3", False)]
)
def test_read_config_error_suggests_single_quotes_only_with_backslashes(text, has_hint):
    Path("user.toml").write_text(text)
    with pytest.raises(SettingsError, match=r"user\.toml must be TOML") as error:
        read_config("user.toml")
    assert ("Windows paths in single quotes" in str(error.value)) == has_hint


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set base.epoch=3", "Did you mean base.epochs?"),
        ("--set epochs=3", "Did you mean base.epochs or base.tuning.epochs?"),
        ("--set base=3", "no setting 'base'"),
        ("--set base.epochs", "KEY=VALUE"),
        ("--set base.epochs=0", "base.epochs = 0: it should be greater than 0"),
        ("--set base.epochs=many", "base.epochs = 'many'"),
        ("--set base.epochs=true", "base.epochs = True"),
        ("--set base.optimiser.rate=nan", "base.optimiser.rate"),
        ("--set network.projector=[8,0]", "network.projector"),
        ("--set network.shared_stages=99", "network.shared_stages"),
        ("--set increment.loss.terms.relatoin=1", "Choose from: cosine"),
        ("--set base.loss.terms.margin=1", "no old classes"),
        ("--set base.loss.terms.cosine=0", "base.loss.terms"),
        ("--set memory.selection=best", "Choose from: degree"),
        ("--set memory.per_class=0", "set it to sdc or fixed"),
        ("--set increment.loss.terms.anchor=1", "memory.gas_nodes"),
        ("--config typo.toml", "[for.cifar]"),
        ("--method magic", "Choose from: erdil-star"),
        ("--backbone vgg", "one of: convnet"),
        ("--config absent", "digits"),
        ("--config malformed.toml", "malformed.toml must be TOML"),
        ("--seed -1", "seed"),
        ("--dataset cifar10", "Choose from: cifar100"),
        ("--splits absent", "session_1.txt is missing"),
    ],
)
def test_invalid_option_fails_with_hint_before_training(run_cli, arguments, message):
    Path("malformed.toml").write_text("epochs: 3")
    Path("typo.toml").write_text("[for.cifar]\nseed = 1")
    assert message in run_cli("train", "--dataset", "digits", *arguments.split(), status=1).stderr
    assert not Path("runs").exists()
