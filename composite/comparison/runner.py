"""`composite.benchmark`: validation of the request, the trials and the reports."""

from collections.abc import Sequence
from pathlib import Path

from filelock import Timeout

from composite.comparison.cache import ExperimentCache, read_predictions
from composite.comparison.experiments import Experiment, SweepValues, list_experiments, list_notes
from composite.comparison.results import TrialResults
from composite.data.audit import merge_audits
from composite.data.dataset import Dataset, PathLike
from composite.data.protocol import Protocol
from composite.data.splits import resample_shots
from composite.errors import SettingsError
from composite.model.discovery import RUNS_DIRECTORY
from composite.model.model import load
from composite.reports.comparison import Comparison, Sweep
from composite.reports.predictions import require_writable_path, write_predictions
from composite.reports.writer import write_reports
from composite.runtime.files import lock_directory
from composite.runtime.progress import print_status
from composite.runtime.records import RecordCallback, subscribe_to_records
from composite.settings.overrides import SettingsOverrides, collect_overrides
from composite.storage.record import get_package_versions
from composite.trainers.resolver import require_class_capacity

BASE_SEED_STEP = 1000
"""The distance between base seeds. Each one's draws take the seeds from it upward."""


def benchmark(
    dataset: PathLike,
    methods: str | Sequence[str] = (),
    *,
    draws: int = 5,
    base_seeds: int = 1,
    sweep: SweepValues | None = None,
    control: str | None = None,
    out: PathLike | None = None,
    predictions: PathLike | None = None,
    model: PathLike | None = None,
    data: PathLike | None = None,
    splits: PathLike | None = None,
    base_classes: int | None = None,
    ways: int | None = None,
    shots: int | None = None,
    class_seed: int | None = None,
    config: PathLike | None = None,
    backbone: str | None = None,
    seed: int | None = None,
    settings: SettingsOverrides | None = None,
    validate: bool = False,
    callback: RecordCallback | None = None,
    verbose: bool = True,
) -> Comparison:
    """Compare `methods` (default: all), reusing finished trials, and write the reports to `out`.

    The arguments are the options of `composite benchmark`. `sweep` maps one key to its values, and
    `callback` receives each record of the log as training produces it.
    """
    source, protocol = Dataset(dataset, data), Protocol(base_classes, ways, shots, class_seed)
    overrides = collect_overrides(config, None, backbone, seed, settings)
    methods = [methods] if isinstance(methods, str) else methods
    experiments = list_experiments(source.name, methods, overrides, draws, sweep, control)
    draw_count = max(experiment.draw_count for experiment in experiments)
    if type(base_seeds) is not int or base_seeds < 1:
        raise SettingsError(f"--base-seeds must be at least 1; got {base_seeds!r}.")
    if base_seeds > 1 and draw_count > BASE_SEED_STEP:
        raise SettingsError(f"With --base-seeds, the limit on the draws is {BASE_SEED_STEP}.")
    if len({experiment.settings.image_size for experiment in experiments}) > 1:
        raise SettingsError("All methods of one benchmark must have the same image_size.")
    sizes = (f"{key.replace('_', '-')}-{n}" for key, n in protocol.get_given_values().items())
    name_parts = [
        "benchmark",
        source.title,
        Path(config or "").stem,
        *sizes,
        "validation" * validate,
    ]
    directory = Path(out) if out else RUNS_DIRECTORY / "-".join(filter(None, name_parts))
    cache_directory = directory / "finished-work"
    if directory.is_file() or (any(directory.glob("[!.]*")) and not cache_directory.is_dir()):
        raise SettingsError(f"{directory} holds other files. Give a new or empty one as --out.")

    def open_cache(base_seed: int) -> ExperimentCache:
        split = source.create_split(splits, base_seed, validate, protocol)
        others = (resample_shots(split, source.train, base_seed + i) for i in range(1, draw_count))
        image_size = experiments[0].settings.image_size
        return ExperimentCache(cache_directory, source, [split, *others], image_size, verbose)

    first_seed = experiments[0].settings.seed
    cache = open_cache(first_seed)
    for experiment in experiments:
        require_class_capacity(experiment.settings, cache.audits[0].session_classes)
    notes = list_notes(experiments, is_default_list=not (methods or sweep))
    for line in [*merge_audits(cache.audits).format_lines(), *notes]:
        print_status(line, verbose)
    if model:
        cache.register_base_run(load(model).run, experiments)
    cache_directory.mkdir(parents=True, exist_ok=True)
    require_writable_path(predictions)  # it may be in `directory`
    try:
        with lock_directory(directory, blocking=False), subscribe_to_records(callback):
            results = TrialResults(experiments)
            for seed in range(first_seed, first_seed + BASE_SEED_STEP * base_seeds, BASE_SEED_STEP):
                results.run_trials(cache := cache if seed == first_seed else open_cache(seed), seed)
            is_standard = not validate and class_seed is None
            comparison = Comparison(
                dataset=source.title,
                validation=validate,
                audit=merge_audits(results.audits),
                notes=notes,
                packages=get_package_versions(),
                methods=results.summarize_methods(source.name if is_standard else None),
                sweep=_describe_sweep(next(iter(sweep)), experiments) if sweep else None,
                log=results.log,
            )
            write_reports(comparison, directory)
    except Timeout as error:
        raise SettingsError(f"Another benchmark is running in {directory}. Give --out.") from error
    if predictions:
        trials = ((label, trial) for label, group in results.trials.items() for trial in group)
        rows = (read_predictions(cache_directory, *pair) for pair in trials)
        write_predictions(predictions, source.list_evaluation_names(cache.splits[0]), rows)
    print_status(f"Wrote {directory / 'report.html'}, with tables and data beside it", verbose)
    return comparison


def _describe_sweep(key: str, experiments: list[Experiment]) -> Sweep:
    series: dict[str, dict[str, str]] = {}
    for experiment in experiments:
        if point := experiment.sweep_point:
            series.setdefault(point[0], {})[point[1]] = experiment.label
    return Sweep(key=key, series=series)
