"""Base networks and finished draws, each computed once and stored in a directory."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors.torch import load, save
from torch import nn

from composite.comparison.cache_keys import CacheKeys, hash_images, hash_tensors
from composite.comparison.experiments import Experiment, derive_base_settings
from composite.comparison.trial import run_trial
from composite.data.audit import audit_splits
from composite.data.dataset import Dataset
from composite.data.splits import Split
from composite.errors import ModelError, SettingsError
from composite.networks.branch import split_network
from composite.pipeline.sessions import finish_run
from composite.reports.comparison import Draw
from composite.reports.predictions import ImagePredictions
from composite.runtime.device import detect_hardware
from composite.runtime.files import write_file_atomically
from composite.runtime.progress import print_status
from composite.runtime.records import (
    TrainingRecord,
    label_records,
    subscribe_to_records,
)
from composite.settings.overrides import merge_settings
from composite.settings.schema import Settings
from composite.space.classifier import Classifier
from composite.state.finalization import finalize_session
from composite.state.types import State
from composite.storage.record import Record
from composite.storage.repository import MANIFEST_NAME
from composite.storage.run import Run
from composite.trainers.base import create_first_network_checkpoint
from composite.trainers.episodes import fit_classifier, needs_fitting
from composite.trainers.initial_state import BaseTrainingResult, build_initial_state


class Trial(BaseModel):
    """The content of a draw's cache file. `predictions_name` is the file beside it."""

    draw: Draw
    log: list[TrainingRecord]
    predictions_name: str


def read_predictions(directory: Path, label: str, trial: Trial) -> ImagePredictions:
    labels = load((directory / trial.predictions_name).read_bytes())["labels"]
    return ImagePredictions(label, trial.draw.seed, trial.draw.classes, labels)


class ExperimentCache:
    def __init__(
        self, directory: Path, dataset: Dataset, splits: list[Split], image_size: int, verbose: bool
    ) -> None:
        """`splits` has one split per draw. They share the base session and the scored images."""
        self.directory, self.dataset, self.splits = directory, dataset, splits
        self.verbose, self.hardware, self._keys = verbose, detect_hardware(), CacheKeys()
        self.base_images = dataset.train.read_images(image_size, splits[0].sessions[0])
        increments = (replace(split, sessions=split.sessions[1:]) for split in splits)
        self.shots = [dataset.read_sessions(split, image_size) for split in increments]
        self.test_images = dataset.read_evaluation_images(splits[0], image_size)
        self._base_hash, self._test_hash = map(hash_images, (self.base_images, self.test_images))
        self.audits = audit_splits(self.base_images, self.shots, self.test_images)
        self._base_runs: dict[str, Run] = {}
        self._initial_state: tuple[object, State] | None = None

    def register_base_run(self, run: Run, experiments: list[Experiment]) -> None:
        """Use the base network of `run` for those `experiments` that would train the same one."""
        if run.record.edited or not run.split.sessions[0].equal(self.splits[0].sessions[0]):
            raise SettingsError(
                f"{run.directory} was edited, or trained on other base images. Give the --splits "
                "and --validate that it was trained with, or omit --model."
            )
        self.dataset.require_hash(run.record.data_hash)
        recorded, is_used = run.record.settings, False
        for is_independent in {recorded.network.independent, False}:
            variant = merge_settings(recorded, {"network.independent": is_independent})
            settings = derive_base_settings(variant)
            matches = [
                e.settings for e in experiments if derive_base_settings(e.settings) == settings
            ]
            needs_proxies = any(m.base_rows == "trained" and m.method != "frozen" for m in matches)
            has_proxies = recorded.base_rows == "trained" and variant == recorded
            if matches and (has_proxies or not needs_proxies):
                self._base_runs[self._keys.compute_key(settings, self._base_hash)] = run
                is_used = True
        if not is_used:
            raise SettingsError(
                f"These methods do not have the base settings of {run.directory}. Give the "
                "--config, --set and --seed that it was trained with, or omit --model."
            )

    def get_base_run(self, experiment: Experiment) -> Run:
        """Return the finished run with the base network of `experiment`, training it if needed."""
        settings = derive_base_settings(experiment.settings)
        if (key := self._keys.compute_key(settings, self._base_hash)) not in self._base_runs:
            directory = self.directory / f"base-{key}"
            if (directory / MANIFEST_NAME).exists():
                run = Run.load(directory, self.hardware)
            else:
                split = replace(self.splits[0], sessions=self.splits[0].sessions[:1])
                record = Record.from_split(self.dataset, split, settings, self.hardware)
                (run := Run(directory, record, split)).save()
            if settings.network.independent and not (run.state or run.checkpoint):
                self._reuse_first_network(run, experiment)
            action = "Reusing" if run.record.finished else "Training"
            print_status(f"{action} the base network of {experiment.label}", self.verbose)
            with label_records(method=experiment.label, seed=settings.seed):
                finish_run(run, [self.base_images], self.hardware, self.verbose)
            self._base_runs[key] = run
        return self._base_runs[key]

    def _reuse_first_network(self, run: Run, experiment: Experiment) -> None:
        """Start `run` after its first network, which is that of the methods with one backbone."""
        settings = merge_settings(experiment.settings, {"network.independent": False})
        first = self.get_base_run(replace(experiment, settings=settings))
        network = BaseTrainingResult.from_classifier(first.classifiers[0]).networks[0]
        network = split_network(*network, run.record.settings.network)
        run.checkpoint = create_first_network_checkpoint(nn.Sequential(*network))
        run.update_record(seconds=first.record.seconds)

    def get_trial(self, experiment: Experiment, index: int) -> Trial:
        """Return the result of `experiment` on draw `index`, running the trial if needed."""
        base, shots = self.get_base_run(experiment).classifiers[0], self.shots[index]
        base_seed = experiment.settings.seed
        settings = merge_settings(experiment.settings, {"seed": base_seed + index})
        network_hash = hash_tensors([base.proxies, base.prototypes.means])
        hashes = network_hash, hash_images(*shots), self._test_hash
        path = self.directory / f"draw-{self._keys.compute_key(settings, *hashes)}.json"
        predictions_path = path.with_suffix(".safetensors")
        if not (path.exists() and predictions_path.exists()):
            log: list[TrainingRecord] = []
            labeling = label_records(method=experiment.label, seed=settings.seed, session=1)
            with subscribe_to_records(log.append), labeling:
                state = self._get_initial_state(base, experiment.settings)
                inputs = state, shots, self.test_images, settings, self.splits[index], base_seed
                draw, labels = run_trial(*inputs)
            trial = Trial(draw=draw, log=log, predictions_name=predictions_path.name)
            write_file_atomically(predictions_path, save({"labels": labels.int()}))
            write_file_atomically(path, trial.model_dump_json().encode())
        try:
            return Trial.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise ModelError(f"{path} is corrupt. Delete it, and that draw runs again.") from error

    def _get_initial_state(self, base: Classifier, settings: Settings) -> State:
        """Only the latest state is cached, because one can hold every base image."""
        unused = {
            "method",
            "increment",
            *(() if needs_fitting(settings) else ("classifier", "options")),
        }
        key = settings.model_dump(exclude=unused)
        if not self._initial_state or self._initial_state[0] != key:
            self._initial_state = None
            network = BaseTrainingResult.from_classifier(base)
            state = build_initial_state(network, self.base_images, settings, self.hardware)
            state = fit_classifier(finalize_session(state), self.base_images, settings)
            self._initial_state = key, state
        return self._initial_state[1]
