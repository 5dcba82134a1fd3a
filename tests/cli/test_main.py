"""Startup, error handling and exit of the command line."""

import mmap
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval", "Run `composite train`"),
        ("info --model absent", "model.json"),
        ("train", "--dataset"),
        ("train --resume", "no model"),
    ],
)
def test_command_suggests_fix_when_model_or_dataset_is_missing(run_cli, command, message):
    assert message in run_cli(*command.split(), status=1).stderr


def test_help_imports_no_numerical_or_validation_package():
    command = [sys.executable, "-X", "importtime", "-m", "composite", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "faiss", "pydantic"}


@pytest.mark.usefixtures("photo_model")
@pytest.mark.parametrize(
    "arguments",
    ["train --dataset digits --set base.epochs=1 --set increment.steps=1", "predict photos/fig"],
)
def test_command_prints_no_leak_warning_at_exit(arguments):
    command = [sys.executable, "-m", "composite", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "nanobind" not in result.stdout + result.stderr
    assert "leaked" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(2**60),
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: mmap.mmap(-1, 2**60),
    ],
    ids=["python", "numpy", "torch", "kernel"],
)
def test_command_reports_failed_allocation(run_cli, model_directory, monkeypatch, allocate):
    monkeypatch.setattr(safetensors.torch, "load", lambda _: allocate())
    assert "Error: Out of memory. Free some" in run_cli("photos", status=1).stderr


def test_file_name_is_not_mistaken_for_failed_allocation(run_cli):
    assert "Cannot read" in run_cli("info", "--model", "out of memory", status=1).stderr
