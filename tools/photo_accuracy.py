"""Measure few-shot accuracy and open-set rejection on photos, over several draws of shots.

TRAIN and TEST are directories of class directories. To tune, give a validation set as TEST.
The frozen blocks run once per image; the later stages are those of `train` and `add`.

\b
joint: all classes are in `train`.
incremental: half of them are, and the rest follow in `add`, with an ablation of the parts.
small: random models of two to five classes, for the spread of the false rejection rate.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import click
import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from composite.data.decoder import ImageRegion
from composite.data.directories import list_classes
from composite.data.layout import read_layout
from composite.data.sources import ImageSource
from composite.defaults import UNKNOWN_RATE
from composite.edits.validation import train_validated_increment
from composite.model.prediction import predict_features
from composite.networks.timm_backbone import TimmBackbone
from composite.runtime.device import detect_hardware
from composite.runtime.rng import create_generator, sample_rows
from composite.settings.overrides import collect_overrides, merge_settings, parse_override
from composite.settings.schema import Settings
from composite.space.embedder import Embedder
from composite.space.features import LabeledFeatures
from composite.state.finalization import finalize_state
from composite.state.types import State
from composite.trainers import fine_tuning
from composite.trainers.fine_tuning import TokenCache
from composite.trainers.pretrained import load_pretrained_embedder, train_adapter
from composite.trainers.resolver import resolve_settings

MAX_INCREMENT_COUNT = 8
SMALL_MODELS_PER_DRAW = 6
PART_ABLATIONS = {
    "frozen": {"base_weight": 0, "new_weight": 0},
    "fine-tuned alone": {"backbone_weight": 0},
    "composite": {},
}

type Files = dict[str, list[Path | ImageRegion]]
type Metrics = dict[str, float]


@dataclass(frozen=True)
class CachedImages:
    """`labels` index the classes of the training set."""

    cache: TokenCache
    labels: Tensor

    def select_rows(self, rows: Tensor) -> CachedImages:
        cache = TokenCache(*(tensor[rows] for tensor in vars(self.cache).values()))
        return CachedImages(cache, self.labels[rows])

    def select_classes(self, classes: Tensor) -> CachedImages:
        return self.select_rows(torch.isin(self.labels, classes))

    def compute_features(self, embedder: Embedder) -> Tensor:
        return fine_tuning.apply_tail(embedder, self.cache) if embedder.tail else self.cache.frozen

    def build_batch(self, embedder: Embedder) -> LabeledFeatures:
        classes, labels = self.labels.unique(return_inverse=True)
        features, names = self.compute_features(embedder), tuple(map(str, classes.tolist()))
        hashes = self.cache.content_hashes.to(features.device)
        return LabeledFeatures(features, labels.to(features.device), names, hashes)


@dataclass(frozen=True)
class Experiment:
    embedder: Embedder
    settings: Settings

    def read_images(self, files: Files, names: list[str], is_training: bool) -> CachedImages:
        backbone, block_count = self.embedder.trunk[0], max(self.settings.base.tuning.blocks, 1)
        if not (isinstance(backbone, TimmBackbone) and (shape := backbone.probe_tail(block_count))):
            raise click.ClickException("This tool requires a backbone that can be fine-tuned.")
        paths = [path for name in names for path in files.get(name, [])]
        labels = torch.tensor([i for i, name in enumerate(names) for _ in files.get(name, [])])
        source = ImageSource(paths)
        cache = fine_tuning.cache_tokens(
            self.embedder, block_count, shape, source, len(paths), False, is_training
        )
        return CachedImages(cache, labels[cache.rows])

    def train_state(self, shots: CachedImages) -> State:
        embedder, settings = self.embedder, self.settings
        if fine_tuning.has_enough_images(shots.labels, settings.base.tuning):
            shape = shots.cache.inputs.shape[2:]
            subset = shots.select_rows(
                fine_tuning.select_tuning_rows(shots.labels, shape, settings)
            )
            embedder = fine_tuning.train_tail(
                embedder, subset.cache, subset.labels, settings, False
            )
        return finalize_state(train_adapter(embedder, shots.build_batch(embedder), settings))[0]


def classify_features(state: State, features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (n,) labels and scores of the best matches."""
    predictions = predict_features(state.classifier, features, top_k=1, unknown_rate=0)
    labels = [int(prediction["matches"][0]["label"]) for prediction in predictions]
    return torch.tensor(labels), torch.tensor([prediction["score"] for prediction in predictions])


def compute_percentage(mask: Tensor) -> float:
    return 100 * float(mask.float().mean())


def evaluate_joint(experiment: Experiment, shots: CachedImages, test: CachedImages) -> Metrics:
    state = experiment.train_state(shots)
    labels, scores = classify_features(state, test.compute_features(state.embedder))
    width = experiment.embedder.new_branch.projected_width
    train_features, test_features = (
        F.normalize(images.cache.frozen[:, 0, :width].float()).cpu() for images in (shots, test)
    )
    regression = LogisticRegression(alpha=0.01, max_iter=1000).fit(train_features, shots.labels)
    return {
        "accuracy": compute_percentage(labels == test.labels),
        "logistic regression": 100 * regression.score(test_features, test.labels),
        "false rejection rate": compute_percentage(scores < UNKNOWN_RATE),
    }


def evaluate_incremental(
    experiment: Experiment, shots: CachedImages, test: CachedImages, classes: Tensor
) -> Metrics:
    """The first half of the (n,) shuffled `classes` is in `train`."""
    base_classes, added_classes = classes.tensor_split(2)
    state = experiment.train_state(shots.select_classes(base_classes))
    features, is_base = test.compute_features(state.embedder), torch.isin(test.labels, base_classes)
    scores = classify_features(state, features)[1]
    metrics = {
        "AUROC": 100 * roc_auc_score(is_base, scores),
        "false rejection rate": compute_percentage(scores[is_base] < UNKNOWN_RATE),
        "true rejection rate": compute_percentage(scores[~is_base] < UNKNOWN_RATE),
    }
    decisions = []
    for group in added_classes.tensor_split(min(MAX_INCREMENT_COUNT, len(added_classes))):
        batch = shots.select_classes(group).build_batch(state.embedder)
        state, decision, _ = train_validated_increment(state, batch, experiment.settings)
        state = finalize_state(state)[0]
        decisions.append(decision.kept)
    metrics["network updates kept"] = 100 * fmean(decisions)
    for title, weights in PART_ABLATIONS.items():
        ablated = finalize_state(state.replace_space(state.embedder.space.replace(**weights)))[0]
        is_correct = classify_features(ablated, features)[0] == test.labels
        subsets = {"all": is_correct, "base": is_correct[is_base], "added": is_correct[~is_base]}
        metrics |= {f"{title}, {name}": compute_percentage(mask) for name, mask in subsets.items()}
    return metrics


def evaluate_small(
    experiment: Experiment, shots: CachedImages, test: CachedImages, classes: Tensor
) -> Metrics:
    state = experiment.train_state(shots.select_classes(classes))
    is_rejected = classify_features(state, test.compute_features(state.embedder))[1] < UNKNOWN_RATE
    is_known = torch.isin(test.labels, classes)
    return {
        "false rejection rate": compute_percentage(is_rejected[is_known]),
        "true rejection rate": compute_percentage(is_rejected[~is_known]),
    }


def list_files(directory: Path, known_names: list[str] | None = None) -> Files:
    layout = read_layout(directory)
    known_paths = None if known_names is None else dict.fromkeys(known_names, ())
    return list_classes(layout, next(iter(layout.splits)), known_paths).files


@click.command(help=__doc__)
@click.argument("train_directory", metavar="TRAIN", type=Path)
@click.argument("test_directory", metavar="TEST", type=Path)
@click.option("--backbone")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE")
@click.option("--shots", "shot_count", default=5)
@click.option(
    "--base-shots", "base_shot_count", type=int, help="For the first half of the classes."
)
@click.option("--draws", "draw_count", default=5)
@click.option("--scenarios", default="joint,incremental,small", help="Also: no-erl.")
def main(
    train_directory: Path,
    test_directory: Path,
    backbone: str | None,
    assignments: tuple[str, ...],
    shot_count: int,
    base_shot_count: int | None,
    draw_count: int,
    scenarios: str,
) -> None:
    overrides = collect_overrides(
        backbone=backbone, settings=dict(map(parse_override, assignments))
    )
    settings = resolve_settings(str(train_directory), *overrides)
    experiment = Experiment(load_pretrained_embedder(settings, detect_hardware()), settings)
    no_erl = merge_settings(settings, {"base.tuning.loss.terms.relation": 0})
    names = list(files := list_files(train_directory))
    test = experiment.read_images(list_files(test_directory, names), names, is_training=False)
    click.echo(f"{settings.network.backbone}: {len(names)} classes, {len(test.labels)} test images")
    results: dict[str, list[float]] = {}

    def record_metrics(scenario: str, metrics: Metrics) -> None:
        click.echo(f"{scenario}: { ({k: round(v, 1) for k, v in metrics.items()}) }", err=True)
        for title, value in metrics.items():
            results.setdefault(f"{scenario}: {title}", []).append(value)

    for index in range(draw_count):
        generator, drawn = create_generator("photos", index), dict[str, list[Path | ImageRegion]]()
        classes = torch.randperm(len(names), generator=generator)
        for rank, name in enumerate(names[label] for label in classes):
            count = (base_shot_count if 2 * rank < len(names) else None) or shot_count
            rows = sample_rows(torch.arange(len(files[name])), count, generator)
            drawn[name] = [files[name][row] for row in rows]
        shots = experiment.read_images(drawn, names, is_training=True)
        for scenario in scenarios.split(","):
            if scenario == "joint":
                record_metrics(scenario, evaluate_joint(experiment, shots, test))
            elif scenario == "small":
                for size in np.resize([2, 3, 4, 5], SMALL_MODELS_PER_DRAW):
                    subset = sample_rows(test.labels.unique(), size, generator)
                    record_metrics(scenario, evaluate_small(experiment, shots, test, subset))
            else:
                variant = replace(experiment, settings=no_erl if scenario == "no-erl" else settings)
                record_metrics(scenario, evaluate_incremental(variant, shots, test, classes))
    for title, values in results.items():
        deviation = stdev(values) if len(values) > 1 else 0
        click.echo(
            f"{title:<44}{fmean(values):6.1f} ± {deviation:4.1f} %, at most {max(values):.1f}"
        )


if __name__ == "__main__":
    main()
