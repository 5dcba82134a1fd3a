"""Conversion of a state to named groups of tensors, and back. See docs/model-format.md."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from composite.data.splits import Split
from composite.memory.archive import Archive
from composite.memory.graph import ExemplarGraph
from composite.memory.neural_gas import NeuralGas
from composite.memory.store import ExemplarStore
from composite.networks.branch import build_adapter_branch, build_network
from composite.networks.timm_backbone import TimmBackbone
from composite.networks.twin import join_networks
from composite.runtime.device import Hardware
from composite.space.classifier import Classifier
from composite.space.embedder import Embedder
from composite.space.prototypes import Prototypes
from composite.space.unknown import NegativeExamples, UnknownDetector
from composite.space.whitening import Whitening
from composite.state.types import State
from composite.storage import keys
from composite.storage.record import Record
from composite.storage.tensor_groups import StoredBlock, TensorGroups

type Tensors = dict[str, Tensor]


def encode_split(split: Split) -> Tensors:
    sessions = {str(index): rows for index, rows in enumerate(split.sessions)}
    return sessions | {"held_out": split.held_out, "test": split.test}


def decode_split(tensors: Tensors) -> Split:
    sessions = tuple(tensors[str(index)] for index in range(len(tensors) - 2))
    return Split(sessions, tensors["held_out"], tensors["test"])


def encode_module_keys(state_dict: Tensors) -> Tensors:
    return _rename_leaves(state_dict, keys.MODULE_KEYS)


def decode_module_keys(tensors: Tensors) -> Tensors:
    return _rename_leaves(tensors, {key: name for name, key in keys.MODULE_KEYS.items()})


def encode_state(state: State, earlier_classifiers: Sequence[Classifier]) -> TensorGroups:
    """Encode `state` as the last session, after one session for each of `earlier_classifiers`."""
    embedder = state.embedder
    network = nn.ModuleDict({"trunk": embedder.trunk, "branch": embedder.base_branch})
    base = encode_module_keys(network.state_dict())
    groups: TensorGroups = {"base": base, "graph": _encode_fields(state.graph, keys.GRAPH_KEYS)}
    if not embedder.space.refit:
        base |= _encode_whitening(embedder)
    if negatives := state.classifier.negatives:
        groups["negatives"] = _encode_fields(negatives, keys.NEGATIVE_KEYS)
    if state.gas:
        groups["gas"] = _encode_fields(state.gas, keys.GAS_KEYS)
    if archive := state.exemplars.archive:
        groups["archive"] = _encode_fields(archive, keys.ARCHIVE_KEYS)
        for index, block in enumerate(archive.blocks):
            groups[f"{keys.BLOCK_PREFIX}{index}"] = (
                block if isinstance(block, StoredBlock) else {keys.BLOCK_KEY: block.read_features()}
            )
    for number, classifier in enumerate([*earlier_classifiers, state.classifier], 1):
        groups[f"new-{number}"] = encode_module_keys(classifier.embedder.new_branch.state_dict())
        classes = _encode_fields(classifier.prototypes, keys.PROTOTYPE_KEYS)
        if embedder.space.calibrator != "none":
            classes[keys.BASE_COUNT_KEY] = torch.tensor(classifier.prototypes.base_count)
        if classifier.detector:
            classes[keys.REFERENCE_CONFIDENCES_KEY] = classifier.detector.reference_confidences
            if classifier.detector.uses_log_norms and not embedder.space.refit:
                classes[keys.USES_LOG_NORMS_KEY] = torch.tensor(True)
            if classifier.detector.uses_rivalry:
                classes[keys.USES_RIVALRY_KEY] = torch.tensor(True)
        groups[f"classes-{number}"] = classes | {keys.PROXIES_KEY: classifier.proxies}
        if embedder.space.refit:
            groups[f"whitening-{number}"] = _encode_whitening(classifier.embedder)
    return groups


def decode_state(
    groups: dict[str, Any], record: Record, hardware: Hardware
) -> tuple[State, list[Classifier]]:
    """Invert `encode_state`. Raises RuntimeError if the weights do not fit `record.settings`."""
    *earlier_classifiers, classifier = _decode_classifiers(groups, record, hardware)
    device, archive, gas = hardware.device, None, None
    no_hashes = {keys.GRAPH_KEYS["content_hashes"]: torch.zeros_like(groups["graph"]["labels"])}
    graph_tensors = no_hashes | groups["graph"]  # format 1 can lack them
    graph = ExemplarGraph(**_decode_fields(graph_tensors, keys.GRAPH_KEYS, device))
    if "negatives" in groups:
        fields = _decode_fields(groups["negatives"], keys.NEGATIVE_KEYS, device)
        classifier = replace(classifier, negatives=NegativeExamples(**fields))
    if "gas" in groups:
        gas = NeuralGas(**_decode_fields(groups["gas"], keys.GAS_KEYS, device))
    if "archive" in groups:
        block_count = sum(name.startswith(keys.BLOCK_PREFIX) for name in groups)
        blocks = tuple(groups[f"{keys.BLOCK_PREFIX}{index}"] for index in range(block_count))
        archive = Archive(
            **_decode_fields(groups["archive"], keys.ARCHIVE_KEYS, device), blocks=blocks
        )
    return State(classifier, ExemplarStore(graph, archive), gas), earlier_classifiers


def _decode_classifiers(
    groups: dict[str, Tensors], record: Record, hardware: Hardware
) -> list[Classifier]:
    settings, device, classifiers = record.settings, hardware.device, []
    with torch.device("meta"):  # skips the random initialization
        build = partial(build_network, settings.network, settings.image_size)
        trunk, branch = join_networks([build() for _ in range(1 + settings.network.independent)])
    if (hashes := groups["base"].get(keys.TRAINED_HASHES_KEY)) is not None:
        backbone = trunk[0]
        assert isinstance(backbone, TimmBackbone)
        backbone.tail = backbone.create_tail(settings.base.tuning.blocks)
        backbone.tail.trained_hashes = hashes
        branch = build_adapter_branch(backbone, settings.network)
    weights = {key: t for key, t in groups["base"].items() if key.startswith(("trunk.", "branch."))}
    _load_weights(nn.ModuleDict({"trunk": trunk, "branch": branch}), weights)
    base_embedder = Embedder.from_network(trunk, branch, settings, hardware)
    for number, names in enumerate(record.sessions, 1):
        new_branch = deepcopy(base_embedder.new_branch)
        _load_weights(new_branch, groups[f"new-{number}"])
        whitening = groups.get(f"whitening-{number}", groups["base"])
        fields: dict[str, Any] = {
            name: Whitening(**_decode_fields(whitening, table, device))
            for name, table in keys.WHITENING_KEYS.items()
            if name != "new_whitening" or table["matrix"] in whitening
        }
        embedder = replace(base_embedder, new_branch=new_branch.to(device), **fields)
        classes, detector = groups[f"classes-{number}"], None
        if (confidences := classes.get(keys.REFERENCE_CONFIDENCES_KEY)) is not None:
            uses_log_norms = settings.space.refit or keys.USES_LOG_NORMS_KEY in classes
            detector = UnknownDetector(
                confidences, uses_log_norms, keys.USES_RIVALRY_KEY in classes
            )
        fields = _decode_fields(classes, keys.PROTOTYPE_KEYS, device)
        base_count = int(classes.get(keys.BASE_COUNT_KEY, len(record.base_classes)))
        prototypes = Prototypes(names, **fields, base_count=base_count)
        proxies = classes[keys.PROXIES_KEY].to(device)
        classifiers.append(Classifier(embedder, prototypes, proxies, detector))
    return classifiers


def _load_weights(module: nn.Module, tensors: Tensors) -> None:
    """Assign `tensors` to `module` on the CPU, in the dtype and memory layout that it has."""
    state_dict = decode_module_keys(tensors)
    for key, template in module.state_dict().items():
        if key in state_dict and template.shape == state_dict[key].shape:
            state_dict[key] = torch.empty_like(template, device="cpu").copy_(state_dict[key])
    module.load_state_dict(state_dict, assign=True)


def _encode_whitening(embedder: Embedder) -> Tensors:
    tensors: Tensors = {}
    for name, table in keys.WHITENING_KEYS.items():
        if whitening := getattr(embedder, name):
            tensors |= _encode_fields(whitening, table)
    return tensors


def _encode_fields(value: object, table: dict[str, str]) -> Tensors:
    return {key: getattr(value, name) for name, key in table.items()}


def _decode_fields(tensors: Tensors, table: dict[str, str], device: torch.device) -> Tensors:
    return {name: tensors[key].to(device) for name, key in table.items()}


def _rename_leaves(tensors: Tensors, table: dict[str, str]) -> Tensors:
    parts = ((key.rpartition("."), tensor) for key, tensor in tensors.items())
    return {prefix + dot + table.get(leaf, leaf): tensor for (prefix, dot, leaf), tensor in parts}
