"""The prototypes of the base session."""

from torch.testing import assert_close

from composite.space.prototypes import compute_class_means
from composite.trainers import initial_state


def test_prototypes_include_images_above_max_fitted_count(train_digits, digits, monkeypatch):
    monkeypatch.setattr(initial_state, "MAX_FITTED_COUNT", 60)
    run = train_digits({"memory.per_class": 3}).run
    embedder, prototypes = run.classifiers[0].embedder, run.classifiers[0].prototypes
    images = digits.train.read_images(8, run.split.sessions[0])
    embeddings = embedder.embed_features(embedder.compute_trunk_features(images.pixels))
    assert prototypes.counts.equal(images.labels.bincount())
    expected = compute_class_means(embeddings, images.labels)
    assert_close(prototypes.means, expected, atol=2e-3, rtol=0)


def test_prototype_counts_respect_embedded_limit(train_digits):
    classifier = train_digits({"base.embedded": 30}).run.classifiers[0]
    assert classifier.prototypes.counts.tolist() == [30] * 6
