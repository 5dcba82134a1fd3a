from pathlib import Path

import numpy as np
import pytest

import composite
from support.images import write_dataset


def test_auroc_and_error_rates_match_predictions(photo_model):
    write_dataset("known", {"apple": 8, "bean": 8}, start=50)
    write_dataset("known", {"fig": 4}, start=50)
    Path("known/fig").rename("fig-like")
    write_dataset("unknown", {"rock": 6})
    Path("fig-like").rename("unknown/fig-like")
    known, unknown = (
        np.array([prediction["score"] for prediction in photo_model.predict(directory)])
        for directory in ("known", "unknown")
    )
    for path in list(Path("unknown").iterdir()):
        path.rename(Path("known", path.name))
    scores = composite.evaluate_folder(photo_model, "known", unknown_rate=0.07, page="page.html")
    expected = np.mean((np.sign(known[:, None] - unknown) + 1) / 2)
    assert 50 < scores.auroc == pytest.approx(100 * expected, abs=1)
    assert 0.07 in [point.unknown_rate for point in scores.operating_points]
    for point in scores.operating_points:
        assert point.false_rejection_rate == pytest.approx(
            100 * np.mean(known < point.unknown_rate)
        )
        expected = 100 * np.mean(unknown >= point.unknown_rate)
        assert point.false_acceptance_rate == pytest.approx(expected)
    assert "data:image/png" in Path("page.html").read_text()


def test_directory_without_unknown_classes_has_no_auroc(photo_model):
    scores = composite.evaluate_folder(photo_model, "photos")
    assert (scores.auroc, scores.operating_points) == (None, [])
