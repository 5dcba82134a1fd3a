"""Selection of the device and the precision."""

import pytest
import torch

from composite.errors import SettingsError
from composite.runtime.device import detect_hardware


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_detect_hardware_reads_precision_from_environment(monkeypatch, precision):
    monkeypatch.setenv("COMPOSITE_PRECISION", precision)
    hardware = detect_hardware()
    matrix = torch.ones(2, 2, device=hardware.device)
    with hardware.enable_autocast():
        assert (matrix @ matrix).dtype == getattr(torch, precision)


@pytest.mark.parametrize("variable", ["COMPOSITE_DEVICE", "COMPOSITE_PRECISION"])
def test_detect_hardware_error_names_invalid_variable(monkeypatch, variable):
    monkeypatch.setenv(variable, "fast")
    with pytest.raises(SettingsError, match=variable):
        detect_hardware()


@pytest.mark.parametrize(
    ("capability", "targets", "expected"),
    [
        ((7, 0), ["sm_75", "sm_80", "sm_100", "compute_120"], "cpu"),
        ((7, 5), ["sm_75", "sm_80"], "cuda"),
        ((8, 9), ["sm_75", "sm_86", "sm_90a"], "cuda"),
        ((12, 0), ["sm_75", "sm_90"], "cpu"),
        ((12, 0), ["sm_75", "sm_90", "compute_90"], "cuda"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_detect_hardware_selects_gpu_only_if_torch_has_its_kernels(
    monkeypatch, capability, targets, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.delenv("COMPOSITE_DEVICE")
    assert detect_hardware().device.type == expected
    if expected == "cpu":
        monkeypatch.setenv("COMPOSITE_DEVICE", "cuda")
        with pytest.raises(SettingsError, match="no GPU that it supports"):
            detect_hardware()
