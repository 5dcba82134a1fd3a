"""Accuracy metrics, in percent."""

from dataclasses import dataclass, field
from statistics import fmean

from torch import Tensor


@dataclass(frozen=True)
class SessionScore:
    """Top-1 accuracy among `classes` classes, on all images and on the `base` and `novel` subsets.

    A metric is None if its subset is empty, as `novel` is in the base session.
    """

    classes: int
    accuracy: float
    base: float | None
    novel: float | None
    harmonic: float | None


@dataclass(frozen=True)
class Scores:
    """`accuracy` is the last session's. `mean` includes the base session; `mean_harmonic` not.

    performance_drop: the first session's accuracy minus the last's. forgetting: see
    `compute_forgetting`. Both are None for one session. per_class: the last session's accuracies.
    """

    accuracy: float
    mean: float
    mean_harmonic: float | None
    sessions: list[SessionScore]
    performance_drop: float | None = None
    forgetting: float | None = None
    per_class: dict[str, float] = field(default_factory=dict)


def score_session(is_correct: Tensor, is_base: Tensor, class_count: int) -> SessionScore:
    """Compute one session's metrics from the (n,) masks `is_correct` and `is_base`."""
    base, novel = (compute_percentage(is_correct[mask].tolist()) for mask in (is_base, ~is_base))
    harmonic = None
    if base is not None and novel is not None:
        harmonic = 2 * base * novel / (base + novel) if base + novel else 0.0
    accuracy = compute_percentage(is_correct.tolist()) or 0.0
    return SessionScore(class_count, accuracy, base, novel, harmonic)


def summarize_sessions(sessions: list[SessionScore]) -> Scores:
    harmonics = [session.harmonic for session in sessions if session.harmonic is not None]
    mean = fmean(session.accuracy for session in sessions)
    last, mean_harmonic = sessions[-1].accuracy, fmean(harmonics) if harmonics else None
    drop = sessions[0].accuracy - last if len(sessions) > 1 else None
    return Scores(last, mean, mean_harmonic, sessions, drop)


def compute_forgetting(is_correct: Tensor, is_known: Tensor) -> float | None:
    """Return the mean, over all sessions but the last, of the accuracy that their classes lose.

    That is their best accuracy in any earlier session minus that in the last. Both arguments are
    (sessions, n) masks; `is_known` marks the images whose class a session has.
    """
    first_sessions, losses = (~is_known).sum(0), []
    for session in range(len(is_known) - 1):
        if (mask := first_sessions == session).any():
            accuracies = 100 * is_correct[session:, mask].double().mean(1)
            losses.append(float(accuracies[:-1].max() - accuracies[-1]))
    return fmean(losses) if losses else None


def compute_percentage(outcomes: list[bool]) -> float | None:
    """Return the percentage of `outcomes` that are true, or None if the list is empty."""
    return 100 * sum(outcomes) / len(outcomes) if outcomes else None
