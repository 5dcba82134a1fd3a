"""Training on a directory of class directories."""

import numpy as np
import torch.nn.functional as F

import composite
from composite.losses.relation import compute_relation_loss
from support.images import CLASS_NAMES, generate_image, generate_images


def measure_accuracy(model, names):
    """Return the top-1 accuracy, from 0 to 1, on 20 unseen images of each class in `names`."""
    predictions = {name: model.predict(generate_images(name, 20, 5000)) for name in names}
    return np.mean([p["matches"][0]["label"] == name for name in names for p in predictions[name]])


def test_photo_model_classifies_unseen_images_in_faiss_order(photo_model):
    assert sorted(photo_model.classes) == sorted(CLASS_NAMES)
    assert measure_accuracy(photo_model, CLASS_NAMES) > 0.9
    images = [generate_image(name, 99) for name in CLASS_NAMES]
    _, ids = photo_model.index.search(photo_model.embed(images), 10)
    rankings = [[m["label"] for m in p["matches"]] for p in photo_model.predict(images, top_k=10)]
    assert rankings == [[photo_model.classes[i] for i in row] for row in ids]


def test_small_classes_stay_accurate_under_class_imbalance(train_photos):
    large_names, small_names = CLASS_NAMES[:3], CLASS_NAMES[3:8]
    counts = dict.fromkeys(large_names, 300) | dict.fromkeys(small_names, 4) | {"jam": 1}
    model = train_photos(counts)
    assert measure_accuracy(model, small_names) > 0.9
    assert measure_accuracy(model, ["jam"]) > 0.7


def test_single_class_model_rejects_other_classes(train_photos):
    model = train_photos({"fig": 10})
    known = model.predict(generate_images("fig", 30, 5000))
    unknown = model.predict([generate_image(name, 0) for name in "abcdef"])
    assert np.mean([p["label"] == "fig" for p in known]) > 0.8
    assert np.mean([p["label"] is None for p in unknown]) > 0.8


def test_relation_term_limits_drift_of_base_adapter(train_photos):
    def measure_relation_loss(weight):
        settings = {"base.loss.terms.relation": weight, "base.tuning.blocks": 0}
        model = train_photos(dict.fromkeys(CLASS_NAMES, 5), settings)
        graph = model.state.graph
        pretrained_features = graph.trunk_features[:, 0, :64].float()
        return compute_relation_loss(pretrained_features, F.normalize(graph.features[:, 0]))

    assert 0 < measure_relation_loss(30) < measure_relation_loss(0) / 2


def test_photo_model_accepts_add_after_removing_all_classes(photo_model):
    photo_model.remove(*CLASS_NAMES)
    photo_model.save()
    model = composite.load()
    expected = {"path": None, "label": None, "score": 0, "matches": []}
    assert model.predict(generate_image("fig", 0)) == [expected]
    model.add("photos")
    assert measure_accuracy(model, CLASS_NAMES) > 0.9
