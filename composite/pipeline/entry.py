"""`composite.train`: validation of the request, and dispatch to photos or a benchmark."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from composite.data.audit import audit_splits
from composite.data.benchmarks import BENCHMARKS
from composite.data.class_names import compute_origins
from composite.data.dataset import Dataset, PathLike
from composite.data.directories import describe_layout, list_training_classes
from composite.data.images import ImagesLike
from composite.data.layout import read_layout
from composite.data.protocol import Protocol, format_option
from composite.data.splits import measure_protocol
from composite.errors import SettingsError
from composite.model.discovery import RUNS_DIRECTORY, create_run_directory, find_only_model
from composite.model.model import Model
from composite.pipeline.photos import train_photo_model
from composite.pipeline.sessions import finish_run
from composite.runtime.device import detect_hardware
from composite.runtime.distributed import enter_process_group, get_rank, run_on_rank_zero
from composite.runtime.progress import print_status
from composite.runtime.records import (
    RecordCallback,
    TrainingRecord,
    append_to_log,
    subscribe_to_records,
)
from composite.settings.overrides import SettingsOverrides, collect_overrides, flatten_overrides
from composite.settings.schema import SELECTED_SPACE_KEYS, Settings
from composite.storage.record import Record
from composite.storage.repository import require_empty_directory
from composite.storage.run import Run
from composite.trainers.resolver import (
    require_class_capacity,
    require_image_backbone,
    resolve_settings,
)


@enter_process_group()
def train(
    dataset: PathLike | Mapping[str, ImagesLike] | None = None,
    *,
    model: PathLike | None = None,
    data: PathLike | None = None,
    splits: PathLike | None = None,
    base_classes: int | None = None,
    ways: int | None = None,
    shots: int | None = None,
    class_seed: int | None = None,
    config: PathLike | None = None,
    method: str | None = None,
    backbone: str | None = None,
    seed: int | None = None,
    settings: SettingsOverrides | None = None,
    validate: bool = False,
    resume: bool = False,
    callback: RecordCallback | None = None,
    verbose: bool = True,
) -> Model:
    """Train and save a model. The arguments are the options of `composite train`.

    `dataset` can also map class names to images. `settings` is --set, as in {"base.epochs": 10}.
    `callback` receives each record of the log. Under torchrun, every rank must call this, and only
    rank 0 calls `callback`.
    """
    overrides = collect_overrides(config, method, backbone, seed, settings)
    protocol = Protocol(base_classes, ways, shots, class_seed)
    callback = callback if get_rank() == 0 else None
    hardware, directory = detect_hardware(), Path(model) if model else None
    if directory and not resume:
        run_on_rank_zero(partial(require_empty_directory, directory))
    if isinstance(dataset, Mapping):
        if splits or protocol or resume:
            raise SettingsError(
                "Sessions and resume require a data set's name or path, not a dict."
            )
        resolved = resolve_settings(os.curdir, *overrides)
        train_model = partial(train_photo_model, dataset, resolved, verbose)
        return _train_and_save(train_model, directory, "photos", callback)
    if resume:
        run = Run.load(directory or find_only_model(), hardware)
        source, resolved = run.record.open_dataset(data), run.record.settings
        _require_same_request(run, Dataset(dataset).name if dataset else None, overrides, validate)
        source.require_hash(run.record.data_hash)
        _require_same_sessions(run, source, splits, protocol)
        split = run.split
    elif dataset is None:
        raise SettingsError(f"Give --dataset: a directory, a label file, {', '.join(BENCHMARKS)}.")
    else:
        source = Dataset(dataset, data)
        resolved = resolve_settings(source.name, *overrides)
        require_image_backbone(resolved)
        if not (source.benchmark or splits or protocol):
            train_model = partial(_train_on_path, Path(dataset), resolved, verbose)
            return _train_and_save(train_model, directory, source.title, callback)
        split = source.create_split(splits, resolved.seed, validate, protocol)
    sessions = source.read_sessions(split, resolved.image_size)
    test_images = source.read_evaluation_images(split, resolved.image_size)
    (audit,) = audit_splits(sessions[0], [sessions[1:]], test_images)
    require_class_capacity(resolved, audit.session_classes)
    for line in audit.format_lines():
        print_status(line, verbose)
    target = (directory or RUNS_DIRECTORY).absolute()
    existing_directory = next(filter(Path.exists, [target, *target.parents]))
    if not resume:
        directory = directory or run_on_rank_zero(partial(create_run_directory, source.title))
        run = Run(directory, Record.from_split(source, split, resolved, hardware), split)
        run.update_record(audit=audit, data=None if data is None else str(source.data_directory))
        run_on_rank_zero(run.save)
    print_status(f"Training {resolved.method} in {run.directory} ({hardware})", verbose)
    try:
        with subscribe_to_records(callback):
            finish_run(run, sessions, hardware, verbose)
    except Exception:
        if not (resume or run.checkpoint or run.state or get_rank()):  # nothing to resume from
            run.delete_files(existing_directory)
        raise
    return Model(run)


def _train_on_path(root: Path, settings: Settings, verbose: bool) -> Model:
    layout = read_layout(root)
    listing = list_training_classes(layout)
    for line in describe_layout(layout):
        print_status(line, verbose)
    model = train_photo_model(listing.files, settings, verbose)
    assert model.report
    model.report.notes[:0] = layout.notes
    origins = compute_origins(listing.class_paths)
    model.run.update_record(class_paths={n: origins[n] for n in model.classes if n in origins})
    return model


def _train_and_save(
    train_model: Callable[[], Model],
    directory: Path | None,
    title: str,
    callback: RecordCallback | None,
) -> Model:
    records: list[TrainingRecord] = []
    with subscribe_to_records(callback), subscribe_to_records(records.append):
        model = train_model()

    def save_model() -> None:
        model.save(target := directory or create_run_directory(title))
        append_to_log(target, records)

    run_on_rank_zero(save_model)
    return model


def _require_same_sessions(
    run: Run, source: Dataset, splits: PathLike | None, protocol: Protocol
) -> None:
    """The `splits` and the values of `protocol` that are given must be those of `run`."""
    recorded = measure_protocol(run.split, source.train)
    for name, value in recorded.get_given_values().items():
        if (given := getattr(protocol, name)) not in (None, value):
            option = format_option(name)
            raise SettingsError(f"{run.directory} was started with {option} {value}, not {given}.")
    if splits or protocol.class_seed is not None:
        protocol = protocol if splits else protocol.apply_defaults(recorded)
        split = source.create_split(
            splits, run.record.settings.seed, run.record.validation, protocol
        )
        if split.compute_hash() != run.record.split_hash:
            request = splits or f"those of --class-seed {protocol.class_seed}"
            raise SettingsError(f"{run.directory} was started with other sessions than {request}.")


def _require_same_request(
    run: Run, dataset: str | None, overrides: list[SettingsOverrides], validate: bool
) -> None:
    """Options can be omitted when resuming, but those given must equal those of `run`."""
    record = run.record
    settings = resolve_settings(record.dataset, *overrides, initial=record.settings)
    if settings.space.select:  # the record has the values that were selected
        selected = record.settings.space.model_dump(include=set(SELECTED_SPACE_KEYS))
        settings = settings.replace(space=settings.space.replace(**selected))
    recorded = {"--dataset": record.dataset, "--validate": record.validation}
    requested = {
        "--dataset": dataset or record.dataset,
        "--validate": validate or record.validation,
    }
    recorded |= flatten_overrides(record.settings.model_dump())
    for key, value in (requested | flatten_overrides(settings.model_dump())).items():
        if recorded.get(key) != value:
            raise SettingsError(
                f"{run.directory} was started with {key} = {recorded.get(key)}, not {value}. "
                "Omit that option to resume it, or omit --resume to start a new run."
            )
