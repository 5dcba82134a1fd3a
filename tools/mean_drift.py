"""Measure the accuracy that drift compensation loses against recomputed prototypes.

The recomputed prototypes use all images of all earlier sessions, which the protocol forbids.
"""

from dataclasses import replace

import click
import torch

import composite
from composite.evaluation.sessions import score_sessions
from composite.space.classifier import Classifier
from composite.space.prototypes import compute_class_means


@click.command(help=__doc__)
@click.option("--model", "model_directory", help="The model. [default: the newest under runs/]")
@click.option("--data", "data_directory", help="The directory that holds its data set.")
def main(model_directory: str | None, data_directory: str | None) -> None:
    run = composite.load(model_directory).run
    if run.record.edited:
        raise click.ClickException("The model was edited, so its sessions are no longer stored.")
    dataset, size = run.record.open_dataset(data_directory), run.record.settings.image_size
    sessions = dataset.read_sessions(run.split, size)
    embedder = run.classifiers[0].embedder
    trunk_features = [embedder.compute_trunk_features(session.pixels) for session in sessions]
    recomputed: list[Classifier] = []
    uncompensated: list[Classifier] = []
    initial_means = []
    for index, classifier in enumerate(run.classifiers):
        current_means = [
            compute_class_means(classifier.embedder.embed_features(x), session.labels.to(x.device))
            for x, session in zip(trunk_features, sessions[: index + 1], strict=False)
        ]
        initial_means.append(current_means[-1])
        for variant, means in ((recomputed, current_means), (uncompensated, initial_means)):
            prototypes = replace(classifier.prototypes, means=torch.cat(means))
            variant.append(replace(classifier, prototypes=prototypes))

    images = dataset.read_evaluation_images(run.split, size)
    variants = {
        "recomputed": recomputed,
        "compensated (saved)": run.classifiers,
        "uncompensated": uncompensated,
    }
    results = {
        name: score_sessions(classifiers, images, run.record.base_classes, "ncm")[0]
        for name, classifiers in variants.items()
    }
    for name, scores in results.items():
        pairs = zip(results["recomputed"].sessions, scores.sessions, strict=True)
        drops = [reference.accuracy - session.accuracy for reference, session in pairs]
        click.echo(
            f"{name:<20} last {scores.accuracy:.2f}, mean {scores.mean:.2f}; "
            f"accuracy drop in points: last {drops[-1]:.2f}, maximum {max(drops):.2f}"
        )


if __name__ == "__main__":
    main()
