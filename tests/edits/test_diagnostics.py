"""The findings in the report of `train` and `add`."""

import numpy as np

import composite
from support import FIXED_SPACE
from support.images import CLASS_NAMES, generate_image, generate_images


def test_report_finds_wrong_label_that_fine_tuning_memorized(photo_options):
    classes = {name: generate_images(name, 6) for name in CLASS_NAMES}
    classes["apple"].append(generate_image("fig", 77))
    report = composite.train(classes, verbose=False, **photo_options).report
    assert [(m.photo, m.looks_like) for m in report.mislabelled] == [("image 7 of apple", "fig")]


def test_report_notes_class_of_studio_images(photo_model):
    margins = (12, 12), (12, 12), (0, 0)
    studio = [np.pad(image, margins, constant_values=255) for image in generate_images("kiwi", 3)]
    report = photo_model.add({"kiwi": studio, "lime": [studio[0][::-1], generate_image("lime", 0)]})
    assert next(note for note in report.notes if note.startswith("Studio")).endswith("to: kiwi.")


def test_report_lists_duplicates_and_mislabeled_samples(train_photos):
    photo_model = train_photos(dict.fromkeys(CLASS_NAMES, 10), FIXED_SPACE)
    near_duplicate = (generate_image("kale", 0) + (np.arange(3) == 0)).astype(np.uint8)
    exact_duplicate, mislabeled = generate_image("jam", 0), generate_image("fig", 77)
    report = photo_model.add(
        {
            "kale": [*generate_images("kale", 8), near_duplicate, exact_duplicate, mislabeled],
            "more beans": generate_images("bean", 10, 50),
        }
    )
    duplicates = {(d.photo, d.found_in, d.skipped) for d in report.duplicates}
    assert duplicates >= {("image 9 of kale", "kale", False), ("image 10 of kale", "jam", True)}
    assert [(m.photo, m.looks_like) for m in report.mislabelled] == [("image 11 of kale", "fig")]
    confused_pairs = {frozenset([pair.label, pair.taken_for]) for pair in report.look_alikes}
    assert confused_pairs == {frozenset(["bean", "more beans"])}
    assert next(iter(report.old_classes.lost)) == "bean"
    assert report.old_classes.after < report.old_classes.before


def test_report_notes_uncalibrated_detector_with_one_image_per_class(train_photos):
    model = train_photos(dict.fromkeys(CLASS_NAMES[:3], 1))
    assert model.report.notes[0].endswith("add more images to: apple, bean, café au lait.")
    assert "too few images" in model.report.notes[1]
    assert model.predict(generate_image("other", 0))[0]["label"] in CLASS_NAMES


def test_one_wrong_label_does_not_make_classes_of_one_scene_confused(photo_options):
    def generate_burst(name, count):
        noise = np.random.default_rng(0).integers(-3, 4, (count, *generate_image(name, 0).shape))
        return list((generate_image(name, 0) + noise).clip(0, 255).astype(np.uint8))

    classes = {name: generate_burst(name, 4) for name in CLASS_NAMES[:4]}
    classes["apple"].append(classes["bean"].pop())
    model = composite.train(classes, verbose=False, **photo_options)
    for findings in model.report, model.diagnose():
        assert [sample.looks_like for sample in findings.mislabelled] == ["bean"]
        assert findings.look_alikes == []
