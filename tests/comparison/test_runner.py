"""`composite.benchmark`, and its reuse of base networks and finished trials."""

import re
import runpy
from importlib import import_module, reload
from pathlib import Path

import pytest

import composite
from composite import extend
from composite.comparison import cache
from composite.errors import SettingsError
from composite.runtime.files import lock_directory
from composite.trainers.scratch import ScratchTrainer
from support import PROJECT_DIRECTORY, SHORT_SCHEDULE
from support.registries import restore_registries

METHOD_OPTIONS = ("erdil-star", "erl++", "finetune:draws=1")


def run_benchmark(*methods, settings=SHORT_SCHEDULE, draws=2, **options):
    return composite.benchmark(
        "digits", methods, settings=settings, draws=draws, verbose=False, **options
    )


def get_scores(comparison):
    return {result.method: [draw.scores for draw in result.draws] for result in comparison.methods}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return run_benchmark(*METHOD_OPTIONS, out=tmp_path_factory.mktemp("comparison"))


@pytest.fixture
def call_counts(monkeypatch):
    """Counts of base epochs and trials. The key "interrupt_after" sets a one-time trial limit."""
    counts = {"epochs": 0, "trials": 0}
    run_epoch, run_trial = ScratchTrainer.run_epoch, cache.run_trial

    def count_epoch(*arguments):
        counts["epochs"] += 1
        run_epoch(*arguments)

    def count_trial(*arguments):
        if counts["trials"] == counts.get("interrupt_after"):
            del counts["interrupt_after"]
            raise KeyboardInterrupt
        counts["trials"] += 1
        return run_trial(*arguments)

    monkeypatch.setattr(ScratchTrainer, "run_epoch", count_epoch)
    monkeypatch.setattr(cache, "run_trial", count_trial)
    return counts


@pytest.mark.parametrize("method", ["erdil-star", "erl++", "finetune", "frozen"])
def test_first_draw_matches_train(comparison, train_digits, method):
    assert get_scores(comparison)[method][0] == composite.evaluate(train_digits(method=method))


@pytest.mark.parametrize("reuses_model", [False, True])
def test_independent_networks_share_first_with_control(train_digits, call_counts, reuses_model):
    settings = SHORT_SCHEDULE | {"network.independent": True, "base.new_epoch_ratio": 0.5}
    models = {name: train_digits(settings, method=name) for name in ("erdil-star", "frozen")}
    call_counts["epochs"] = 0
    directory = models["erdil-star"].directory if reuses_model else None

    scores = get_scores(run_benchmark("erdil-star", settings=settings, draws=1, model=directory))

    assert call_counts["epochs"] == (0 if reuses_model else 4 + 2)
    assert scores == {name: [composite.evaluate(model)] for name, model in models.items()}


def test_benchmark_shares_draws_and_adds_one_control_per_space(comparison):
    results = comparison.methods
    assert [(result.method, result.control, len(result.draws)) for result in results] == [
        ("erdil-star", "frozen", 2),
        ("erl++", "frozen (as erl++)", 2),
        ("finetune", "frozen (as erl++)", 1),
        ("frozen", None, 2),
        ("frozen (as erl++)", None, 2),
    ]
    draws = {(draw.seed, draw.split_hash) for result in results for draw in result.draws}
    assert len(draws) == len({split_hash for _, split_hash in draws}) == 2


def test_benchmark_resumes_without_repeating_trials(comparison, call_counts):
    call_counts["interrupt_after"] = 3
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(*METHOD_OPTIONS)
    assert get_scores(run_benchmark(*METHOD_OPTIONS)) == get_scores(comparison)
    assert call_counts == {"epochs": 4, "trials": 9}


def test_benchmark_reuses_base_network_only_if_compatible(comparison, trained_model, call_counts):
    scores = get_scores(run_benchmark("erl++", model=trained_model.directory))
    assert scores["erl++"] == get_scores(comparison)["erl++"]
    assert call_counts["epochs"] == 0
    other_settings = SHORT_SCHEDULE | {"base_rows": "trained"}
    for options in ({"seed": 1}, {"validate": True}, {"settings": other_settings}):
        with pytest.raises(SettingsError, match="omit --model"):
            run_benchmark("erl++", model=trained_model.directory, **options)


def test_benchmark_repeats_only_increments_when_custom_term_changes(call_counts, monkeypatch):
    for power in (1, 1, 2):
        source = f"def compute_term(step, _): return step.features.norm() ** {power}"
        Path("custom_term.py").write_text(source)
        monkeypatch.syspath_prepend(".")
        module = reload(import_module("custom_term"))
        monkeypatch.setitem(extend.TERMS, "custom", module.compute_term)
        run_benchmark("erdil-star:increment.loss.terms.custom=1", draws=1)
    assert call_counts == {"epochs": 4, "trials": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method erl,absent", "no method 'absent'"),
        ("--method erl:steps=3", "increment.steps"),
        ("--method erl:seed=3", "--seed"),
        ("--method erl,erl:draws=2", "twice"),
        ("--draws 0", "at least 1"),
        ("--base-seeds 0", "at least 1"),
        ("--sweep seed=1,2", "cannot vary seed"),
        ("--sweep increment.steps=1,1", "repeats a value"),
        ("--sweep increment.steps=1,-1", "increment.steps = -1"),
        ("--method erl:increment.steps=3 --sweep increment.steps=1", "remove it from --method"),
        ("--method erl --control absent", "no method 'absent'"),
        ("--method erl --predictions absent/p.csv", "writable directory"),
        ("--method erl --predictions notes/results.csv", "holds other data"),
        ("--out notes", "holds other files"),
    ],
)
def test_benchmark_rejects_invalid_option_before_training(run_cli, call_counts, arguments, message):
    Path("notes").mkdir()
    Path("notes/results.csv").write_text("mine")
    result = run_cli("benchmark", "--dataset", "digits", *arguments.split(), status=1)
    assert message in result.stderr
    assert call_counts["epochs"] == 0


def test_benchmark_rejects_locked_output_directory(tmp_path):
    with lock_directory(tmp_path), pytest.raises(SettingsError, match="Another benchmark"):
        run_benchmark("erl", out=tmp_path)


def test_documented_extension_example_runs():
    page = (PROJECT_DIRECTORY / "docs" / "extending.md").read_text("utf-8")
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    with restore_registries():
        result = runpy.run_path("example.py")["comparison"].methods[0]
    assert result.settings.increment.loss.terms["keep-cosines"] == 50
    assert result.summary["accuracy"].mean > 60
