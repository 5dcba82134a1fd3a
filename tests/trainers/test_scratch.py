"""The training step: static shapes, its replay as a CUDA graph, and its records."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from composite.networks.backbones import BACKBONES, Backbone
from composite.networks.winograd import WinogradConv2d
from composite.runtime.device import detect_hardware
from composite.runtime.records import subscribe_to_records
from composite.trainers import scratch
from composite.trainers.resolver import resolve_settings
from composite.trainers.terms import TERMS

RECIPE = {
    "base": {"epochs": 3, "batch_size": 256, "small_epochs": 0.4, "graph_from": 0},
    "base.augment": {"mirror": True, "rotated": 0.25, "paired": 0.15, "cutmix": 0.3},
    "base.small_crop": 0.8,
}
HOST_OPERATIONS = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"}
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


class OperationRecorder(TorchDispatchMode):
    """Records each operation with its arguments, in which a tensor is its shape and type."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "aten":
            arguments = tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype), (args, kwargs))
            self.operations.append((function.overloadpacket.__name__, arguments))
        return function(*args, **kwargs or {})


@pytest.fixture
def create_trainer(train_images):
    def create(settings=None):
        resolved = resolve_settings("digits", RECIPE, settings or {})
        return scratch.ScratchTrainer(train_images, resolved, detect_hardware())

    return create


def train_weights(trainer):
    trainer.train_network({}, lambda _: None, verbose=False)
    return trainer.objective.state_dict()


@pytest.mark.parametrize(
    ("optimizer", "cutmix", "method"),
    [("muon", 0, "frozen"), ("adam", 0.3, "frozen"), ("sgd", 0, "fact"), ("sgd", 0, "nc-fscil")],
)
def test_steps_run_identical_operations_without_host_reads(
    create_trainer, monkeypatch, optimizer, cutmix, method
):
    """Then a replay of one step's kernels is valid for any other batch and learning rate."""
    monkeypatch.setattr(WinogradConv2d, "_is_faster_for", lambda *_: False)  # as on a GPU
    settings = {"base.optimiser.name": optimizer, "base.augment.cutmix": cutmix}
    settings |= {"method": method, "base.loss.terms.relation": 1, "network.projector": [96]}
    trainer, traces = create_trainer(settings), []
    trainer.run_epoch(lambda _: None)
    run_step = trainer.run_step

    def trace_step(*fields):
        with OperationRecorder() as recorder:
            run_step(*fields)
        traces.append(recorder.operations)

    trainer.run_step, trainer._graphed_step = trace_step, None
    trainer.run_epoch(lambda _: None)

    assert len(trainer.exemplar_rows)
    assert traces[0] == traces[-1]
    assert not HOST_OPERATIONS & {name for name, _ in traces[0]}
    assert not any("index" in name and "torch.bool" in str(args) for name, args in traces[0])


def test_only_builtin_layers_and_terms_are_static(create_trainer, monkeypatch):
    class UserLayer(nn.Flatten):
        pass

    monkeypatch.setitem(BACKBONES, "user", lambda: Backbone([UserLayer()], 192))
    assert create_trainer()._has_static_step()
    assert not create_trainer(
        {"network.backbone": "user", "base.small_epochs": 0}
    )._has_static_step()
    monkeypatch.setitem(TERMS, "cosine", lambda step, _: step.features.sum())
    assert not create_trainer()._has_static_step()


def test_each_epoch_publishes_terms_and_learning_rate(create_trainer, device):
    records, trainer = [], create_trainer({"base.optimiser": {"rise": 0, "fall": 0}})
    with subscribe_to_records(records.append):
        train_weights(trainer)
    assert [r["step"] for r in records] == [trainer.steps_per_epoch * n for n in (1, 2, 3)]
    assert [r["learning_rate"] for r in records] == pytest.approx([0.03] * 3)
    assert records[0]["terms"]["cosine"] > records[-1]["terms"]["cosine"] > 0
    assert records[0]["terms"]["relation"] == 0 < records[-1]["terms"]["relation"]


@requires_gpu
@pytest.mark.filterwarnings("error:Training continues")
@pytest.mark.parametrize("optimizer", ["muon", "adam", "sgd"])
def test_cuda_graph_matches_eager_steps(create_trainer, monkeypatch, optimizer):
    monkeypatch.setenv("COMPOSITE_DEVICE", "cuda")
    graphed, eager = (create_trainer({"base.optimiser.name": optimizer}) for _ in range(2))
    eager._graphed_step = None
    torch.testing.assert_close(train_weights(graphed), train_weights(eager))
    assert graphed._graphed_step._graph


@requires_gpu
def test_failed_capture_continues_eagerly(create_trainer, monkeypatch):
    monkeypatch.setenv("COMPOSITE_DEVICE", "cuda")
    failing, graphed = create_trainer(), create_trainer()
    failing.loop.optimizers[-1].register_step_post_hook(lambda *_: failing.labels[0].item())
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        weights = train_weights(failing)
    torch.testing.assert_close(weights, train_weights(graphed))
