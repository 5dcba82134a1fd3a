"""The results of `composite benchmark`. The field names are JSON keys."""

from collections.abc import Iterable
from math import sqrt
from statistics import fmean, stdev

from pydantic import BaseModel, Field, computed_field

from composite.data.audit import SplitAudit
from composite.metrics import Scores
from composite.runtime.records import TrainingRecord
from composite.settings.schema import Settings


class Statistic(BaseModel):
    """Over the draws. `deviation` is the sample standard deviation, or None for one draw."""

    mean: float
    deviation: float | None


def compute_statistic(values: Iterable[float | None]) -> Statistic | None:
    if not (present := [value for value in values if value is not None]):
        return None
    return Statistic(mean=fmean(present), deviation=stdev(present) if len(present) > 1 else None)


def compute_confidence_interval(values: list[float]) -> tuple[float, float] | None:
    """Return Student's 95% interval for the mean of independent `values`, or None for one."""
    from scipy.special import stdtrit  # slow to import

    if (count := len(values)) < 2:
        return None
    half_width = float(stdtrit(count - 1, 0.975)) * stdev(values) / sqrt(count)
    return fmean(values) - half_width, fmean(values) + half_width


class Draw(BaseModel):
    """One method's increments on one draw of shots, from the base network of `base_seed`.

    `confusion[i][j]` counts the last session's images of `classes[i]` predicted as `classes[j]`.
    `peak_megabytes` is the whole process's, and `exemplar_megabytes` the last graph's.
    """

    seed: int
    base_seed: int
    split_hash: str
    hardware: str
    scores: Scores
    classes: tuple[str, ...]
    confusion: list[list[int]]
    training_seconds: float
    scoring_seconds: float
    peak_megabytes: float
    exemplar_megabytes: float


class PublishedResult(BaseModel):
    last: float
    mean: float | None = None


class MethodResult(BaseModel):
    """`gains` has each draw's last accuracy minus that of the method named `control`."""

    method: str
    control: str | None
    settings: Settings
    base_seconds: float
    published: PublishedResult | None
    draws: list[Draw]
    gains: list[float]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> dict[str, Statistic | None]:
        scores = [draw.scores for draw in self.draws]
        return {
            "accuracy": compute_statistic(score.accuracy for score in scores),
            "mean": compute_statistic(score.mean for score in scores),
            "base": compute_statistic(score.sessions[-1].base for score in scores),
            "novel": compute_statistic(score.sessions[-1].novel for score in scores),
            "mean_harmonic": compute_statistic(score.mean_harmonic for score in scores),
            "performance_drop": compute_statistic(score.performance_drop for score in scores),
            "forgetting": compute_statistic(score.forgetting for score in scores),
            "gain": compute_statistic(self.gains),
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the mean gain.

        Draws on one base network are correlated, so with several networks it uses their means.
        """
        groups: dict[int, list[float]] = {}
        for draw, gain in zip(self.draws, self.gains, strict=False):
            groups.setdefault(draw.base_seed, []).append(gain)
        means = list(map(fmean, groups.values()))
        return compute_confidence_interval(means if len(means) > 1 else self.gains)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def per_class(self) -> dict[str, float]:
        """Each class's accuracy in the last session, averaged over the draws."""
        tables = [draw.scores.per_class for draw in self.draws]
        return {name: fmean(table[name] for table in tables) for name in tables[0]}

    @property
    def accuracy_curve(self) -> list[Statistic]:
        sessions = zip(*(draw.scores.sessions for draw in self.draws), strict=True)
        points = (compute_statistic(score.accuracy for score in draws) for draws in sessions)
        return list(filter(None, points))


class Sweep(BaseModel):
    """`series[method][value]` is the label of the row in which the setting `key` has that value."""

    key: str
    series: dict[str, dict[str, str]]


class Comparison(BaseModel):
    """`notes` names the methods that were skipped, overridden or made identical.

    `log` has the records of all training. It has a file of its own, so the JSON omits it.
    """

    dataset: str
    validation: bool
    audit: SplitAudit
    notes: list[str]
    packages: dict[str, str]
    methods: list[MethodResult]
    sweep: Sweep | None = None
    log: list[TrainingRecord] = Field(default=[], exclude=True, repr=False)

    @property
    def base_seed_count(self) -> int:
        return len({draw.base_seed for draw in self.methods[0].draws})

    @property
    def title(self) -> str:
        images = "held-out training images" if self.validation else "test images"
        return f"Accuracy (%) on the {images} of {self.dataset}"
