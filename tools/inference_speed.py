"""Compare the inference time of both networks with that of one, from pixels to class ids."""

from dataclasses import replace
from functools import partial

import click
import torch
from timing import measure_median_durations
from torch import Tensor

import composite
from composite.runtime.device import MAX_BATCH_SIZE
from composite.space.classifier import Classifier
from composite.trainers.initial_state import BaseTrainingResult


def run_both_networks(classifier: Classifier, pixels: Tensor) -> None:
    for batch in pixels.split(MAX_BATCH_SIZE):
        classifier.classify_by_prototype(classifier.embedder.compute_trunk_features(batch))


def select_base_network(classifier: Classifier) -> Classifier:
    """Return `classifier` without the second backbone, if it has one."""
    trunk, branch = BaseTrainingResult.from_classifier(classifier).networks[0]
    embedder = replace(classifier.embedder, trunk=trunk, base_branch=branch)
    return replace(classifier, embedder=embedder)


def run_one_network(classifier: Classifier, pixels: Tensor) -> None:
    """Classify (n, 3, s, s) `pixels` with the trunk, the base branch and its softmax head."""
    embedder, branch = classifier.embedder, classifier.embedder.base_branch
    for batch in pixels.split(MAX_BATCH_SIZE):
        features = embedder.run_branch(branch, embedder.compute_trunk_features(batch)).projected
        branch.head(features.mean(1), classifier.proxies).argmax(1).cpu()


@click.command(help=__doc__)
@click.option("--model", "model_directory", help="The model. [default: the newest under runs/]")
@click.option("--rounds", "round_count", default=7)
def main(model_directory: str | None, round_count: int) -> None:
    model = composite.load(model_directory)
    embedder, size = model.state.embedder, model.image_size
    click.echo(f"{model.run.record.settings.network.backbone} on {embedder.hardware}")
    for mirror in (True, False):
        space = embedder.space.model_copy(update={"mirror": mirror})
        classifier = replace(model.state.classifier, embedder=replace(embedder, space=space))
        for image_count in (1, 1024):
            pixels = torch.randint(256, (image_count, 3, size, size), dtype=torch.uint8)
            jobs = {
                "one": partial(run_one_network, select_base_network(classifier), pixels),
                "both": partial(run_both_networks, classifier, pixels),
            }
            seconds = measure_median_durations(jobs, round_count * (1 if image_count > 1 else 30))
            click.echo(
                f"mirror {mirror!s:<6}{image_count:5} images: "
                f"one network {1000 * seconds['one']:7.1f} ms, "
                f"composite {1000 * seconds['both']:7.1f} ms, "
                f"{seconds['both'] / seconds['one']:.2f}x"
            )


if __name__ == "__main__":
    main()
