"""The declarations and validators of the settings."""

from pathlib import Path

import pytest

from composite.errors import SettingsError
from composite.settings.overrides import describe_settings, merge_settings, read_config
from composite.settings.schema import Settings


def test_every_setting_has_description():
    assert [key for key, _, description in describe_settings(Settings()) if not description] == []


@pytest.mark.parametrize("key", ["network.weights", "network.backbone"])
@pytest.mark.parametrize("literal", [r'"weights\new.pth"', r'"weights\timm"'])
def test_schema_rejects_control_character_in_path(key, literal):
    Path("user.toml").write_text(f"{key} = {literal}")
    with pytest.raises(SettingsError, match=f"{key} = .* control character.* single quotes"):
        merge_settings(Settings(), read_config("user.toml"))


@pytest.mark.parametrize("key", ["network.weights", "network.backbone"])
def test_train_rejects_control_character_in_config_path(run_cli, key):
    Path("user.toml").write_text(rf'{key} = "weights\new.pth"')
    result = run_cli("train", "--dataset", "digits", "--config", "user.toml", status=1)
    assert "single quotes" in result.stderr
    assert not Path("runs").exists()


def test_schema_preserves_single_quoted_windows_path():
    Path("user.toml").write_text(r"network.weights = 'C:\temp\new.pth'")
    settings = merge_settings(Settings(), read_config("user.toml"))
    assert settings.network.weights == r"C:\temp\new.pth"
