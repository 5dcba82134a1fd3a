"""The scikit-learn interface."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from composite import CompositeClassifier
from support.images import CLASS_NAMES, encode_png, generate_images

SHORT_ADAPTER_SCHEDULE = {"base.adapter_steps": 1, "increment.steps": 1}


@pytest.fixture
def estimator(photo_options):
    return CompositeClassifier(**photo_options)


@pytest.fixture
def vector_estimator():
    return CompositeClassifier("identity", SHORT_ADAPTER_SCHEDULE)


def generate_samples(labels, count=5, start=0):
    """Return X and y, with `count` images for each of `labels`."""
    images = [image for label in labels for image in generate_images(str(label), count, start)]
    return np.stack(images), np.repeat(labels, count)


def test_estimator_supports_pipeline_and_cross_validation(estimator):
    X, y = generate_samples([10, 2, 7], count=6)
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.reshape(-1, 48, 64, 3)), estimator)
    assert is_classifier(pipeline)
    assert cross_val_score(pipeline, X.reshape(len(X), -1), y, cv=3).mean() > 0.85
    assert not list(Path().iterdir())


def test_estimator_accepts_paths(estimator, photo_workspace):
    paths = np.array(sorted(map(str, photo_workspace.glob("photos/*/*.png"))))
    names = np.array([Path(path).parent.name for path in paths])
    assert estimator.fit(paths[::2, None], names[::2]).score(list(paths[1::2]), names[1::2]) > 0.85


def test_partial_fit_adds_classes_and_keeps_columns_sorted(estimator):
    estimator.partial_fit(*generate_samples([10, 2]), classes=[2, 3, 10])
    assert not estimator.predict_proba(generate_samples([3])[0])[:, 1].any()
    estimator.partial_fit(*generate_samples([3, 1]))
    X, y = generate_samples([1, 2, 3, 10], start=50)
    probabilities = estimator.predict_proba(X)
    assert estimator.classes_.tolist() == [1, 2, 3, 10]
    assert probabilities.sum(1) == pytest.approx(1)
    assert np.array_equal(estimator.classes_[probabilities.argmax(1)], estimator.predict(X))
    assert estimator.score(X, y) > 0.85
    assert estimator.fit(*generate_samples([4, 5])).classes_.tolist() == [4, 5]


def test_predict_proba_has_low_log_loss(estimator):
    X, y = generate_samples(CLASS_NAMES, count=10, start=50)
    assert log_loss(y, estimator.fit(*generate_samples(CLASS_NAMES)).predict_proba(X)) < 0.4


def test_estimator_supports_clone_and_pickle(estimator):
    X, y = generate_samples(["a", "b"])
    expected = estimator.fit(X, y).predict_proba(X)
    assert np.array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(X), expected)
    with pytest.raises(NotFittedError):
        clone(estimator).predict(X)


def test_fit_raises_value_error_for_invalid_shapes(estimator):
    X, y = generate_samples(["a", "b"])
    with pytest.raises(ValueError, match=r"one image per sample.*identity"):
        estimator.fit(X.reshape(10, -1), y)
    with pytest.raises(ValueError, match="10 images, and y has 9"):
        estimator.fit(X, y[1:])


def test_input_tags_follow_backbone(estimator, vector_estimator):
    images, vectors = (get_tags(e).input_tags for e in (estimator, vector_estimator))
    assert (images.two_d_array, images.three_d_array, images.string) == (False, True, True)
    assert (vectors.two_d_array, vectors.three_d_array, vectors.string) == (True, False, False)


def test_predict_returns_one_label_per_image_or_raises(estimator):
    X, y = generate_samples(["a", "b"], count=2)
    estimator.fit([encode_png(image) for image in X], y)
    assert estimator.predict([io.BytesIO(encode_png(X[0])), X[3]]).tolist() == ["a", "b"]
    for samples in (X[0], encode_png(X[0]), "a.png", [".", X[0]], [X], [], np.ones((2, 9))):
        with pytest.raises(ValueError, match="one image per sample"):
            estimator.predict(samples)


def test_fit_warns_of_corrupt_file(estimator):
    X, y = generate_samples(["a", "b"], count=2)
    with pytest.warns(UserWarning, match="The encoded image is corrupt"):
        estimator.fit([b"corrupt", *X[1:]], y)
    assert estimator.model_.counts == {"a": 1, "b": 2}


@parametrize_with_checks([CompositeClassifier("identity", SHORT_ADAPTER_SCHEDULE)])
def test_vector_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.parametrize("train_size", [50, 900])
def test_accuracy_on_digits_is_comparable_to_linear_baselines(train_size):
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=train_size, stratify=y, random_state=0
    )
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    accuracy, centroid_accuracy, lda_accuracy = (
        model.fit(X_train, y_train).score(X_test, y_test)
        for model in (CompositeClassifier("identity"), NearestCentroid(), lda)
    )
    assert accuracy > max(centroid_accuracy, lda_accuracy - 0.02)


def test_repeated_rows_count_once_under_most_frequent_label(vector_estimator):
    X, y = np.eye(3)[[0, 0, 0, 1, 1, 2]], ["a", "b", "b", "a", "a", "c"]
    with pytest.warns(UserWarning, match="1 samples were skipped"):
        vector_estimator.fit(X, y)
    assert vector_estimator.model_.counts == {"a": 1, "b": 1, "c": 1}
    with pytest.warns(UserWarning, match="1 samples were skipped"):
        vector_estimator.partial_fit(X[:1], ["c"])
    assert vector_estimator.predict(np.eye(3)).tolist() == ["b", "a", "c"]


def test_partial_fit_promotes_boolean_labels(vector_estimator):
    X = np.eye(4)
    vector_estimator.fit(X[:2], [False, True]).partial_fit(X[2:], [1, 2])
    assert vector_estimator.predict(X).tolist() == [0, 1, 1, 2]


def test_predict_follows_edits_of_model_or_names_foreign_class(vector_estimator):
    X = np.eye(4)
    model = vector_estimator.fit(X[:3], ["a", "A", "b"]).model_
    model.remove("b")
    assert vector_estimator.predict_proba(X)[:, 2].tolist() == [0] * 4
    model.add("c", X[3])
    with pytest.raises(ValueError, match="class 'c', which is not in classes_"):
        vector_estimator.predict(X)
    model.rename("c", "b")
    assert vector_estimator.predict(X[[0, 1, 3]]).tolist() == ["a", "A", "b"]


def test_estimator_is_unfitted_after_failed_fit(vector_estimator):
    with pytest.raises(ValueError, match="differ only in whitespace"):
        vector_estimator.fit(np.eye(2), ["a", "a "])
    with pytest.raises(NotFittedError):
        vector_estimator.predict(np.eye(2))
