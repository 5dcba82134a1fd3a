"""The trials of all experiments and base seeds, and their summary."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from composite.comparison.cache import ExperimentCache, Trial
from composite.comparison.experiments import Experiment
from composite.comparison.published import find_published_result
from composite.data.audit import SplitAudit
from composite.reports.comparison import MethodResult
from composite.runtime.progress import track_progress
from composite.runtime.records import TrainingRecord, read_log


class TrialResults:
    """`trials` is by label. In `log`, a shared base network has the label of its first method."""

    def __init__(self, experiments: list[Experiment]) -> None:
        self.experiments = experiments
        self.trials = defaultdict[str, list[Trial]](list)
        self.audits: list[SplitAudit] = []
        self.log: list[TrainingRecord] = []
        self._base_seconds = defaultdict[str, list[float]](list)

    def run_trials(self, cache: ExperimentCache, seed: int) -> None:
        """Add every experiment's draws on the base networks of `seed`."""
        experiments = [replace(e, settings=e.settings.replace(seed=seed)) for e in self.experiments]
        self.audits += cache.audits
        logged_directories = set()
        for experiment in experiments:
            run = cache.get_base_run(experiment)
            self._base_seconds[experiment.label].append(run.record.seconds)
            if run.directory and run.directory not in logged_directories:
                logged_directories.add(run.directory)
                records = [r for r in read_log(run.directory) if r.get("session") == 1]
                self._extend_log(records, experiment.label, seed)
        trial_count = sum(experiment.draw_count for experiment in experiments)
        with track_progress("Methods", trial_count, cache.verbose) as advance:
            for experiment in experiments:
                for index in range(experiment.draw_count):
                    self.trials[experiment.label].append(
                        trial := cache.get_trial(experiment, index)
                    )
                    self._extend_log(trial.log, experiment.label, trial.draw.seed)
                    advance(1)

    def summarize_methods(self, standard_dataset: str | None) -> list[MethodResult]:
        """`standard_dataset` names the data set if its test set and class order are the usual."""
        audit = self.audits[0]
        sizes = list(zip(audit.session_classes, audit.session_images, strict=True))
        return [
            MethodResult(
                method=e.label,
                control=e.control,
                settings=e.settings,
                base_seconds=fmean(self._base_seconds[e.label]),
                published=find_published_result(standard_dataset or "", e.settings, sizes),
                draws=[trial.draw for trial in self.trials[e.label]],
                gains=self._compute_gains(e),
            )
            for e in self.experiments
        ]

    def _compute_gains(self, experiment: Experiment) -> list[float]:
        control_trials = self.trials[experiment.control] if experiment.control else []
        accuracies = {trial.draw.seed: trial.draw.scores.accuracy for trial in control_trials}
        draws = [trial.draw for trial in self.trials[experiment.label] if accuracies]
        return [draw.scores.accuracy - accuracies[draw.seed] for draw in draws]

    def _extend_log(self, records: list[TrainingRecord], label: str, seed: int) -> None:
        labels = {"method": label, "seed": seed}
        self.log += [labels | record | labels for record in records]
