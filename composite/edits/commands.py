"""The edit types, and their application to a state."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress

import torch

from composite.edits.diagnostics import describe_weak_classes, finalize_with_report
from composite.edits.ingestion import IngestionResult
from composite.edits.report import Report, format_photo_id
from composite.edits.validation import train_validated_increment
from composite.memory.store import select_working_set
from composite.settings.schema import Settings
from composite.space.embedder import Embedder
from composite.space.features import LabeledFeatures
from composite.space.unknown import NegativeExamples
from composite.state.archiving import archive_samples, rebalance_store
from composite.state.finalization import finalize_state
from composite.state.policies import select_policy
from composite.state.types import State
from composite.trainers.pretrained import train_adapter


@dataclass(frozen=True)
class AddSamples:
    """An image of `ingestion` that is already stored moves out of its class."""

    ingestion: IngestionResult


@dataclass(frozen=True)
class AddNegatives:
    """The images of `ingestion` become examples of "unknown"."""

    ingestion: IngestionResult


@dataclass(frozen=True)
class RemoveSamples:
    content_hashes: list[int]


@dataclass(frozen=True)
class RemoveClasses:
    names: set[str]


@dataclass(frozen=True)
class RenameClass:
    old_name: str
    new_name: str


@dataclass(frozen=True)
class RelabelSamples:
    """Stored images move to the class `name`, which may be new."""

    content_hashes: list[int]
    name: str


@dataclass(frozen=True)
class MergeClasses:
    """The classes `names` join the class `target`, which may be new and is not one of them."""

    names: list[str]
    target: str


type Edit = (
    AddSamples
    | AddNegatives
    | RemoveSamples
    | RemoveClasses
    | RenameClass
    | RelabelSamples
    | MergeClasses
)


def apply_edit(state: State, edit: Edit, settings: Settings) -> tuple[State, Report]:
    """Return the finalized state after `edit`, and its report."""
    match edit:
        case AddSamples(ingestion):
            assert ingestion.batch
            remainder = _remove_samples(state, ingestion.batch.content_hashes.tolist())
            result, report = apply_addition(remainder, state.embedder, ingestion, settings)
        case RelabelSamples(content_hashes, name):
            ingestion = _read_samples(state, content_hashes, name)
            return apply_edit(state, AddSamples(ingestion), settings)
        case MergeClasses(sources, target):
            counts = state.prototypes.get_counts()
            removed = {name: counts[name] for name in sources}
            report = Report(removed=removed, removed_classes=sorted(sources))
            (report.topped_up if target in counts else report.added)[target] = sum(removed.values())
            return finalize_state(_merge_classes(state, sources, target))[0], report
        case AddNegatives(ingestion):
            remainder, report = state, ingestion.report
            result = finalize_state(_append_negatives(state, ingestion))[0]
        case RemoveSamples(content_hashes):
            remainder = _remove_samples(state, content_hashes)
            result, report = finalize_state(remainder)[0], Report()
        case RemoveClasses(names):
            mask = [name not in names for name in state.prototypes.names]
            remainder = state.select_classes(torch.tensor(mask, device=state.graph.labels.device))
            result, report = finalize_state(rebalance_store(remainder))[0], Report()
        case RenameClass(old_name, new_name):
            return _rename_class(state, old_name, new_name), Report()
    old_counts, remaining_counts = (s.prototypes.get_counts() for s in (state, remainder))
    removed = dict(Counter(old_counts) - Counter(remaining_counts))
    removed_classes = sorted(old_counts.keys() - result.prototypes.names)
    report = replace(report, removed=removed, removed_classes=removed_classes)
    negative_change = len(result.negative_hashes) - len(state.negative_hashes)
    return result, replace(report, unknown_examples=negative_change)


def apply_addition(
    previous: State | None, embedder: Embedder, ingestion: IngestionResult, settings: Settings
) -> tuple[State, Report]:
    """Add `ingestion` to `previous`, or train a new model on `embedder` if that is None.

    At most one working set is trained on and diagnosed. The remainder goes to the archive.
    """
    batch, old_names = ingestion.batch, set(previous.prototypes.names if previous else ())
    assert batch
    mask = select_working_set(batch.labels) | (not select_policy(embedder).uses_all_samples)
    working_set, decision, space = batch.select_rows(mask), None, None
    if previous:
        state, decision, space = train_validated_increment(previous, working_set, settings)
    else:
        state = train_adapter(embedder, working_set, settings)
    counts = Counter(batch.class_names[label] for label in batch.labels.tolist())
    added = {name: count for name, count in counts.items() if name not in old_names}
    extended = {name: count for name, count in counts.items() if name in old_names}
    report = replace(ingestion.report, added=added, topped_up=extended, update=decision)
    report.notes.extend(describe_weak_classes(added, ingestion.catalog_classes))
    identifiers = list(compress(ingestion.identifiers, mask.tolist()))
    state, report = finalize_with_report(previous, state, identifiers, report, space)
    if mask.all():
        return rebalance_store(state), report
    checked = f"{len(identifiers):,} of the {len(mask):,} images were checked"
    report.notes.append(f"{checked} for near-duplicates and wrong labels.")
    state = rebalance_store(archive_samples(state, batch.select_rows(~mask)))
    return finalize_state(state)[0], report


def _read_samples(state: State, content_hashes: list[int], name: str) -> IngestionResult:
    """Return stored images as if they had just been ingested for the class `name`."""
    hashes = state.exemplars.content_hashes
    mask = torch.isin(hashes, hashes.new_tensor(content_hashes))
    features, hashes = state.exemplars.read_features(mask), hashes[mask]
    batch = LabeledFeatures(features, torch.zeros_like(hashes), (name,), hashes)
    return IngestionResult(batch, list(map(format_photo_id, hashes.tolist())))


def _rename_class(state: State, old_name: str, new_name: str) -> State:
    names = tuple(new_name if name == old_name else name for name in state.prototypes.names)
    return state.update_classifier(prototypes=replace(state.prototypes, names=names))


def _merge_classes(state: State, sources: list[str], target: str) -> State:
    """Average the prototypes, since a benchmark's classes do not store all of their images."""
    if target not in state.prototypes.names:
        state, sources = _rename_class(state, sources[0], target), sources[1:]
    prototypes, proxies = state.prototypes, state.classifier.proxies.clone()
    names, counts = prototypes.names, prototypes.counts
    members = counts.new_tensor([names.index(name) for name in (target, *sources)])
    weights = counts[members] / counts[members].sum()
    means = prototypes.means.index_copy(0, members[:1], weights[None] @ prototypes.means[members])
    proxies[members[0]] = weights @ proxies[members]
    totals = counts.index_fill(0, members, 0).index_fill(0, members[:1], counts[members].sum())
    labels = torch.arange(len(names), device=counts.device).index_fill(0, members, members[0])
    state = replace(state, exemplars=state.exemplars.map_labels(labels))
    prototypes = replace(prototypes, means=means, counts=totals)
    return state.update_classifier(prototypes=prototypes, proxies=proxies).select_classes(
        totals > 0
    )


def _append_negatives(state: State, ingestion: IngestionResult) -> State:
    batch = ingestion.batch
    assert batch
    features, hashes = state.embedder.select_query_views(batch.trunk_features), batch.content_hashes
    if old := state.classifier.negatives:
        features = torch.cat([old.trunk_features, features])
        hashes = torch.cat([old.content_hashes, hashes])
    return state.update_classifier(negatives=NegativeExamples(features, hashes))


def _remove_samples(state: State, content_hashes: list[int]) -> State:
    stored_hashes = state.exemplars.content_hashes
    if negatives := state.classifier.negatives:
        is_removed = torch.isin(negatives.content_hashes, stored_hashes.new_tensor(content_hashes))
        state = state.update_classifier(negatives=negatives.select_rows(~is_removed))
    if not (mask := torch.isin(stored_hashes, stored_hashes.new_tensor(content_hashes))).any():
        return state
    policy = select_policy(state.embedder, state.exemplars)
    return rebalance_store(policy.remove_samples(state, mask))
