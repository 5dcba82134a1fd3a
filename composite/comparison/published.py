"""The results of Dong et al. (AAAI 2021), for the runs that follow their setting."""

from composite.reports.comparison import PublishedResult
from composite.settings.overrides import read_config
from composite.settings.schema import Settings
from composite.trainers.resolver import resolve_settings

_SESSION_SIZES = {
    "cifar100": [(60, 30_000)] + [(5, 25)] * 8,
    "mini-imagenet": [(60, 30_000)] + [(5, 25)] * 8,
    "cub200": [(100, 3000)] + [(10, 50)] * 10,
}
# (data set, method, exemplar selection): last and mean accuracy, in percent
_ACCURACIES: dict[tuple[str, str, str], tuple[float, float | None]] = {
    ("cifar100", "dl", "degree"): (41.22, 55.41),
    ("cifar100", "fdl", "degree"): (42.88, 56.26),
    ("cifar100", "erl", "degree"): (46.33, 57.91),
    ("cifar100", "erl-ml", "degree"): (47.43, 58.76),
    ("cifar100", "erl-nce", "degree"): (47.62, 58.60),
    ("cifar100", "erl++", "degree"): (48.23, 59.29),
    ("cifar100", "erl++", "random"): (47.76, None),
    ("cifar100", "erl++", "som"): (47.96, None),
    ("cifar100", "icarl", "herding"): (41.22, None),
    ("cifar100", "lucir", "herding"): (42.88, None),
    ("mini-imagenet", "erl++", "degree"): (40.79, None),
    ("mini-imagenet", "icarl", "herding"): (38.99, None),
    ("mini-imagenet", "lucir", "herding"): (38.46, None),
    ("cub200", "finetune", "degree"): (30.90, 47.31),
    ("cub200", "joint", "degree"): (40.20, 53.99),
    ("cub200", "lucir", "herding"): (40.26, 49.89),
    ("cub200", "icarl", "herding"): (41.43, 50.21),
    ("cub200", "topic", "degree"): (37.44, 51.48),
    ("cub200", "erl", "degree"): (50.01, 59.93),
    ("cub200", "erl++", "degree"): (52.28, 61.18),
}


def find_published_result(
    dataset: str, settings: Settings, session_sizes: list[tuple[int, int]]
) -> PublishedResult | None:
    """Return None unless `settings` and the (classes, images) `session_sizes` are the paper's."""
    accuracies = _ACCURACIES.get((dataset, settings.method, settings.memory.selection))
    if not accuracies or session_sizes != _SESSION_SIZES[dataset]:
        return None
    variable = settings.model_dump(include={"method": True, "seed": True, "memory": {"selection"}})
    is_paper = settings == resolve_settings(dataset, read_config("paper"), variable)
    return PublishedResult(last=accuracies[0], mean=accuracies[1]) if is_paper else None
