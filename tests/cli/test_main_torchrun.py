"""The commands under torchrun, with two real processes on the CPU."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from torch.testing import assert_close

import composite
from composite.storage.repository import read_manifest
from composite.storage.tensor_groups import read_version
from support.images import CLASS_NAMES

SCRIPT = """
import json, os, sys
from pathlib import Path
from torch import nn
import composite
from composite.cli.main import main
from composite.extend import BACKBONES, Backbone
from composite.space.embedder import Embedder
from composite.trainers.scratch import ScratchTrainer

BACKBONES["flat"] = lambda: Backbone([nn.Flatten(), nn.Linear(192, 32)], 32)
iterate_batches, run_epoch = ScratchTrainer._iterate_batches, ScratchTrainer.run_epoch
run_trunk = Embedder._run_trunk_batched

def record_batch_sizes(*arguments):
    for batch in iterate_batches(*arguments):
        trace["batch_sizes"].add(len(batch.labels))
        yield batch

def count_embedded_images(self, training_views, pixels):
    trace["embedded_count"] += len(pixels)
    return run_trunk(self, training_views, pixels)

def run_or_interrupt_epoch(self, on_progress):
    if self.epoch == 2 and command_index == 0 and "RANK" in os.environ:
        raise composite.CompositeError("interrupted")
    run_epoch(self, on_progress)
    trace["weight_sum"] = sum(t.double().sum().item() for t in self.network.state_dict().values())

ScratchTrainer._iterate_batches = record_batch_sizes
ScratchTrainer.run_epoch = run_or_interrupt_epoch
Embedder._run_trunk_batched = count_embedded_images
for command_index, arguments in enumerate(json.loads(sys.argv[1])):
    trace = {"batch_sizes": set(), "embedded_count": 0}
    try:
        main(arguments, standalone_mode=False)
    except Exception as error:
        trace["error"] = str(error)
    path = Path(f"trace-{command_index}-{os.environ.get('RANK', 0)}.json")
    path.write_text(json.dumps(trace, default=list))
"""
TRAIN_COMMAND = [
    *("train", "--dataset", "digits"),
    *("--set", "base.epochs=4", "--set", "increment.steps=5"),
]
# Without batch norm and augmentation, two half batches average to the full batch's gradient.
EXACT_COMMAND = [
    *TRAIN_COMMAND,
    *("--backbone", "flat", "--set", "network.projector=[]", "--set", "base.optimiser.name=sgd"),
    *("--set", "base.augment.shift=0", "--set", "base.augment.jitter=0"),
    *("--model", "exact", "--json"),
]


@dataclass(frozen=True)
class ScriptResult:
    """traces: for each command name, one per rank. outputs: the parsed lines of stdout."""

    directory: Path
    traces: dict[str, list[dict]]
    outputs: list[dict]


def run_script(directory, launcher_arguments, commands):
    """Run `SCRIPT` in `directory` on `commands`, which maps names to argument lists."""
    (directory / "script.py").write_text(SCRIPT)
    environment = os.environ | {
        "COMPOSITE_DEVICE": "cpu",
        "COMPOSITE_PRECISION": "float32",
        "OMP_NUM_THREADS": "1",
        "XDG_CACHE_HOME": str(directory / "cache"),
    }
    result = subprocess.run(
        [sys.executable, *launcher_arguments, "script.py", json.dumps(list(commands.values()))],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    traces = {
        name: [json.loads(path.read_text()) for path in sorted(directory.glob(f"trace-{index}-*"))]
        for index, name in enumerate(commands)
    }
    return ScriptResult(directory, traces, list(map(json.loads, result.stdout.splitlines())))


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory, photo_workspace, weights_path):
    photo_directory = str(photo_workspace / "photos")
    photo_command = ["train", "--dataset", photo_directory, "--backbone", str(weights_path)]
    commands = {
        "interrupted": [*TRAIN_COMMAND, "--model", "resumed"],
        "resumed": ["train", "--resume", "--model", "resumed", "--json"],
        "uninterrupted": [*TRAIN_COMMAND, "--json"],
        "overwrite": [*TRAIN_COMMAND, "--model", "resumed"],
        "exact": EXACT_COMMAND,
        "photos": [*photo_command, "--set", "image_size=64", "--model", "photos", "--json"],
        "predict": ["predict", photo_directory, "--model", "photos", "--json"],
        "remove": ["remove", CLASS_NAMES[0], "--model", "photos"],
    }
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return run_script(tmp_path_factory.mktemp("two_ranks"), [*torchrun, *loopback], commands)


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    return run_script(tmp_path_factory.mktemp("one_rank"), [], {"exact": EXACT_COMMAND})


def test_distributed_training_matches_single_process(one_rank, two_ranks):
    expected_manifest, expected = read_version(one_rank.directory / "exact")
    actual_manifest, actual = read_version(two_ranks.directory / "exact")
    assert_close(actual["base"], expected["base"], atol=1e-4, rtol=1e-3)
    assert_close(actual["classes-1"], expected["classes-1"], atol=1e-4, rtol=1e-3)
    assert actual_manifest.record["settings"] == expected_manifest.record["settings"]


def test_ranks_split_batches_and_embedding_evenly(one_rank, two_ranks):
    (single,), (first, second) = one_rank.traces["exact"], two_ranks.traces["exact"]
    assert [trace["batch_sizes"] for trace in (single, first, second)] == [[64], [32], [32]]
    assert first["embedded_count"] + second["embedded_count"] == single["embedded_count"]
    assert abs(first["embedded_count"] - second["embedded_count"]) < 10


def test_ranks_end_with_equal_weights_and_statistics(two_ranks):
    first, second = two_ranks.traces["uninterrupted"]
    assert first["weight_sum"] == second["weight_sum"]


def test_distributed_training_writes_one_model_loadable_on_one_device(two_ranks, monkeypatch):
    monkeypatch.setenv("COMPOSITE_PRECISION", "float32")
    assert [path.name for path in (two_ranks.directory / "runs").iterdir()] == ["digits-1"]
    accuracy = composite.evaluate(composite.load(two_ranks.directory / "runs/digits-1")).accuracy
    assert accuracy == pytest.approx(two_ranks.outputs[1]["accuracy"], abs=0.21)
    assert accuracy > 70


def test_distributed_resume_matches_uninterrupted_run(two_ranks):
    assert [trace["error"] for trace in two_ranks.traces["interrupted"]] == ["interrupted"] * 2
    actual, expected = (
        read_manifest(two_ranks.directory / name).files for name in ("resumed", "runs/digits-1")
    )
    assert actual == expected


def test_ranks_split_photos_and_print_predictions_once_in_order(two_ranks, photo_workspace):
    embedded_counts = [trace["embedded_count"] for trace in two_ranks.traces["photos"]]
    assert embedded_counts == [5 * len(CLASS_NAMES)] * 2
    model = composite.load(two_ranks.directory / "photos")
    assert model.counts == dict.fromkeys(CLASS_NAMES, 10)
    expected = model.predict(photo_workspace / "photos", unknown_rate=0)
    assert [(Path(p["path"]), p["matches"][0]["label"]) for p in two_ranks.outputs[4:]] == [
        (Path(p["path"]), p["label"]) for p in expected
    ]


def test_errors_propagate_to_every_rank(two_ranks):
    traces = two_ranks.traces
    assert all("already holds a model" in trace["error"] for trace in traces["overwrite"])
    assert all("Only train, eval and predict" in trace["error"] for trace in traces["remove"])
