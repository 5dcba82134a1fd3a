"""`composite.evaluate` on a benchmark's sessions."""

from dataclasses import astuple

import pytest

import composite


def test_evaluate_matches_count_of_correct_predictions(trained_model, test_images):
    predictions = trained_model.predict(test_images.pixels, unknown_rate=0)
    pairs = zip(predictions, test_images.labels.tolist(), strict=True)
    correct_labels = [label for prediction, label in pairs if prediction["label"] == str(label)]
    base = sum(label < 6 for label in correct_labels) / 3  # percent of 300 images
    novel = sum(label >= 6 for label in correct_labels) / 2  # percent of 200 images

    scores = composite.evaluate(trained_model)

    assert [session.classes for session in scores.sessions] == [6, 8, 10]
    expected = (10, len(correct_labels) / 5, base, novel, 2 / (1 / base + 1 / novel))
    assert astuple(scores.sessions[-1]) == pytest.approx(expected)
    assert min(base, novel) > 50


@pytest.mark.parametrize("classifier", ["ncm", "softmax"])
def test_evaluate_reproduces_scores_after_reload(trained_model, model, classifier):
    scores = composite.evaluate(model, classifier)
    assert scores == composite.evaluate(trained_model, classifier)
    assert scores.sessions[-1].novel > 20
