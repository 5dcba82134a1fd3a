"""A benchmark's session loop, which saves after every epoch and session."""

from datetime import UTC, datetime
from time import perf_counter

from torch import Tensor

from composite.data.sources import LabeledImages
from composite.runtime.device import Hardware
from composite.runtime.distributed import get_rank, run_on_rank_zero
from composite.runtime.progress import track_progress
from composite.runtime.records import (
    TrainingRecord,
    append_to_log,
    label_records,
    subscribe_to_records,
)
from composite.settings.schema import Settings
from composite.space.features import extract_labeled_features
from composite.state.finalization import ensure_detector, finalize_session
from composite.state.types import State
from composite.storage.run import Run
from composite.trainers.base import train_base
from composite.trainers.episodes import fit_classifier
from composite.trainers.increment import train_increment


def train_session(state: State, shots: LabeledImages, settings: Settings) -> State:
    """Train one increment. It has access to no image but `shots`."""
    batch = extract_labeled_features(state.embedder, shots)
    return finalize_session(train_increment(state, batch, settings))


def finish_run(run: Run, sessions: list[LabeledImages], hardware: Hardware, verbose: bool) -> None:
    """Train those of `sessions` that `run` has not finished."""
    if run.record.finished:
        return
    settings, start_time = run.record.settings, perf_counter() - run.record.seconds

    unsaved_records: list[TrainingRecord] = []

    def save_run(**changes: object) -> None:
        """The log follows each save, so an epoch that resuming repeats is in it once."""
        run.update_record(seconds=perf_counter() - start_time, **changes)
        run_on_rank_zero(run.save)
        if run.directory and get_rank() == 0:
            append_to_log(run.directory, unsaved_records)
        unsaved_records.clear()

    def save_checkpoint(checkpoint: dict[str, Tensor]) -> None:
        run.checkpoint = checkpoint
        save_run()

    if not (state := run.state):
        with subscribe_to_records(unsaved_records.append), label_records(session=1):
            state = train_base(
                sessions[0], settings, hardware, run.checkpoint, save_checkpoint, verbose
            )
            state = fit_classifier(finalize_session(state), sessions[0], settings)
        run.append_session(state)
        save_run(settings=settings.replace(space=state.embedder.space))
    total, completed = len(sessions) - 1, len(run.earlier_classifiers)
    with track_progress("Increments", total, verbose and completed < total, completed) as advance:
        for number, shots in enumerate(sessions[completed + 1 :], completed + 2):
            with subscribe_to_records(unsaved_records.append), label_records(session=number):
                run.append_session(state := train_session(state, shots, settings))
            save_run()
            advance(1)
    run.state = ensure_detector(state)
    save_run(finished=datetime.now(UTC))
