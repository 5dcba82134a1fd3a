"""Selection of the backend for a process group."""

from unittest.mock import Mock

import pytest
import torch

from composite.runtime import distributed
from composite.runtime.device import Hardware


@pytest.mark.parametrize(
    ("gpu_count", "has_nccl", "backend", "gpu_index"),
    [(4, True, "cpu:gloo,cuda:nccl", 3), (2, True, "gloo", 1), (4, False, "gloo", 3)],
)
def test_process_group_uses_nccl_only_with_one_gpu_per_rank(
    monkeypatch, gpu_count, has_nccl, backend, gpu_index
):
    library, set_device = Mock(), Mock()
    library.is_initialized.return_value, library.is_nccl_available.return_value = False, has_nccl
    hardware = Hardware(torch.device("cuda"), torch.float32)
    monkeypatch.setattr(distributed, "distributed", library)
    monkeypatch.setattr(distributed, "detect_hardware", lambda: hardware)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with distributed.enter_process_group():
        library.init_process_group.assert_called_once_with(backend)
    set_device.assert_called_once_with(gpu_index)
