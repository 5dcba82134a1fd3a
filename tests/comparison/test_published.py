"""The lookup of the paper's results."""

from composite.comparison.published import find_published_result
from composite.settings.overrides import read_config
from composite.trainers.resolver import resolve_settings

SESSION_SIZES = [(60, 30_000)] + [(5, 25)] * 8


def find_last_accuracy(overrides, session_sizes=SESSION_SIZES):
    settings = resolve_settings("cifar100", read_config("paper"), {"method": "erl++"} | overrides)
    result = find_published_result("cifar100", settings, session_sizes)
    return result and result.last


def test_published_result_requires_paper_settings_and_sessions():
    assert find_last_accuracy({"seed": 4}) == 48.23
    assert find_last_accuracy({"memory.selection": "som"}) == 47.96
    assert find_last_accuracy({"base.epochs": 20}) is None
    assert find_last_accuracy({"space.whiten": True}) is None
    assert find_last_accuracy({}, SESSION_SIZES[:5]) is None
