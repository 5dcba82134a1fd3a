"""One method's increments on one draw of shots, with their accuracy, time and memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import perf_counter

import psutil
from sklearn.metrics import confusion_matrix
from torch import Tensor

from composite.data.sources import LabeledImages
from composite.data.splits import Split
from composite.evaluation.sessions import score_sessions
from composite.pipeline.sessions import train_session
from composite.reports.comparison import Draw
from composite.runtime.records import label_records
from composite.settings.schema import Settings
from composite.state.types import State


def run_trial(
    state: State,
    increments: list[LabeledImages],
    test_images: LabeledImages,
    settings: Settings,
    split: Split,
    base_seed: int,
) -> tuple[Draw, Tensor]:
    """Train `increments` from the initial `state`, and score every session on `test_images`.

    Also return the labels of `ImagePredictions`.
    """
    classifiers, base_classes = [state.classifier], state.prototypes.names
    start_time = perf_counter()
    with _monitor_memory() as get_peak_bytes:
        for number, shots in enumerate(increments, 2):
            with label_records(session=number):
                state = train_session(state, shots, settings)
            classifiers.append(state.classifier)
        training_end_time = perf_counter()
        scores, labels = score_sessions(
            classifiers, test_images, base_classes, settings.classifier, options=settings.options
        )
    names = state.prototypes.names
    last_labels = labels[[0, -1]][:, labels[0] >= 0].numpy()
    draw = Draw(
        seed=settings.seed,
        base_seed=base_seed,
        split_hash=split.compute_hash(),
        hardware=str(state.embedder.hardware),
        scores=scores,
        classes=names,
        confusion=confusion_matrix(*last_labels, labels=range(len(names))).tolist(),
        training_seconds=training_end_time - start_time,
        scoring_seconds=perf_counter() - training_end_time,
        peak_megabytes=get_peak_bytes() / 1e6,
        exemplar_megabytes=sum(tensor.nbytes for tensor in vars(state.graph).values()) / 1e6,
    )
    return draw, labels


@contextmanager
def _monitor_memory() -> Iterator[Callable[[], int]]:
    """Yield a getter of the peak resident bytes. It polls, since the kernel's peak never resets."""
    process, stop = psutil.Process(), Event()
    samples = [process.memory_info().rss]

    def poll_memory() -> None:
        while not stop.wait(0.05):
            samples.append(process.memory_info().rss)

    Thread(target=poll_memory, daemon=True).start()
    try:
        yield lambda: max(samples)
    finally:
        stop.set()
