"""Tune each method's increments with the same budget: six trials, on held-out training images.

A method keeps the config's learning rate, and searches the loss weights that the paper does not
specify. A method with no such weight searches the learning rate. Mean accuracy ranks the trials.
"""

from itertools import product

import click

import composite

type Grid = dict[str, list[float]]
"""The values to search, by setting key."""

RATE_KEY = "increment.optimiser.rate"
TERM_PREFIX = "increment.loss.terms."
SGD_RATE_GRID: Grid = {RATE_KEY: [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3]}
RELATION_MARGIN_GRID: Grid = {
    TERM_PREFIX + "relation": [100, 1000, 10_000],
    TERM_PREFIX + "margin": [0.1, 1],
}


def build_weight_grid(term: str, weight: float) -> Grid:
    """Return six weights for the loss `term`, from 0.3 to 100 times `weight`."""
    return {TERM_PREFIX + term: [weight * factor for factor in (0.3, 1, 3, 10, 30, 100)]}


GRIDS: dict[str, Grid] = {
    "joint": SGD_RATE_GRID,
    "dl": build_weight_grid("logit-distillation", 1),
    "fdl": build_weight_grid("feature-distillation", 50),
    "icarl": SGD_RATE_GRID,
    "lucir": build_weight_grid("less-forget", 5),
    "topic": build_weight_grid("anchor", 0.5),
    "erl": build_weight_grid("relation", 100),
    "erl-ml": RELATION_MARGIN_GRID,
    "erl-nce": build_weight_grid("relation", 100),
    "erl++": RELATION_MARGIN_GRID,
    "sdc": {RATE_KEY: [1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4]},
    "fsc": build_weight_grid("feature-distillation", 1),
    "erdil-star": build_weight_grid("relation", 10),
}


def list_trials(method: str) -> list[str]:
    """Return a --method value for each grid point of `method`, which is NAME[:KEY=VALUE]..."""
    grid = GRIDS[method.split(":")[0]]
    axes = [[f"{key}={value:g}" for value in values] for key, values in grid.items()]
    return [":".join([method, *assignments]) for assignments in product(*axes)]


@click.command(help=__doc__)
@click.argument("methods", nargs=-1)
@click.option("--dataset", default="cifar100")
@click.option("--data", "data_directory", help="The directory that holds the data sets.")
@click.option("--config", default="paper")
@click.option("--backbone")
@click.option("--model", "model_directory", help="A --validate model whose base network to reuse.")
@click.option("--epochs", "epoch_count", default=20, help="Epochs of base training.")
def main(
    methods: tuple[str, ...],
    dataset: str,
    data_directory: str | None,
    config: str,
    backbone: str | None,
    model_directory: str | None,
    epoch_count: int,
) -> None:
    for method in methods or GRIDS:
        comparison = composite.benchmark(
            dataset,
            list_trials(method),
            draws=1,
            data=data_directory,
            model=model_directory,
            config=config,
            backbone=backbone,
            settings={"base.epochs": epoch_count},
            validate=True,
            verbose=False,
        )
        for result in sorted(comparison.methods, key=lambda result: -result.draws[0].scores.mean):
            scores = result.draws[0].scores
            click.echo(
                f"mean {scores.mean:.2f} last {scores.accuracy:.2f} "
                f"novel {scores.sessions[-1].novel:.1f} {result.method}"
            )
        click.echo()


if __name__ == "__main__":
    main()
