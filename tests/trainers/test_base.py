"""Base training of two independent networks."""

import pytest
import torch
import torch.nn.functional as F

import composite
from composite.storage.repository import read_manifest
from composite.trainers.scratch import ScratchTrainer

INDEPENDENT = {"network.independent": True, "base.new_epoch_ratio": 0.75, "space.square_root": True}


def compute_parts(model, pixels):
    """Return the unit parts of the embeddings of `pixels`."""
    embedder = model.state.embedder
    embeddings = embedder.embed_features(embedder.compute_trunk_features(pixels))
    widths = [len(part.whitening.center) for part in embedder.parts]
    return [F.normalize(part) for part in embeddings.split(widths, 1)]


@pytest.mark.parametrize(
    "overrides",
    [
        *({"network.shared_stages": stages} for stages in ("all", -1, 0)),
        {"space.refit": True, "memory.per_class": "all"},
    ],
    ids=str,
)
def test_first_network_is_unchanged_and_second_differs(train_digits, test_images, overrides):
    settings = overrides | {"space.square_root": True}
    pixels = test_images.pixels[:50]
    single, twin = train_digits(settings), train_digits(settings | INDEPENDENT)

    pooled, base, new = compute_parts(twin, pixels)

    expected_pooled, expected_base, _ = compute_parts(single, pixels)
    torch.testing.assert_close(base, expected_base)
    torch.testing.assert_close(
        F.normalize(pooled.chunk(2, 1)[0]), expected_pooled, atol=1e-4, rtol=0
    )
    assert (base * new).sum(1).abs().mean() < 0.3
    torch.testing.assert_close(compute_parts(composite.load(twin.directory), pixels)[2], new)
    for classifier in ("ncm", "softmax"):
        assert composite.evaluate(twin, classifier=classifier).sessions[0].accuracy > 90


@pytest.mark.parametrize(
    "overrides", [{}, {"space.refit": True, "memory.per_class": "all"}], ids=str
)
def test_share_scales_both_parts_of_the_second_network(train_digits, test_images, overrides):
    def compute_squared_norm_ratios(share):
        model = train_digits(overrides | INDEPENDENT | {"space.new_share": share})
        embedder = composite.load(model.directory).state.embedder
        squares = embedder.embed_features(embedder.compute_trunk_features(test_images.pixels)) ** 2
        parts = squares.split([len(part.whitening.center) for part in embedder.parts], 1)
        first, second, base, new = (part.sum(1) for part in (*parts[0].chunk(2, 1), *parts[1:]))
        return torch.stack([second / first, new / base])

    expected = compute_squared_norm_ratios(0.5) * 0.2 / 0.8
    torch.testing.assert_close(compute_squared_norm_ratios(0.2), expected, atol=0, rtol=1e-3)


@pytest.mark.parametrize(("stage", "epoch"), [("base", 2), ("new", 2)])
def test_resume_reproduces_both_networks(train_digits, monkeypatch, stage, epoch):
    run_epoch, epochs = ScratchTrainer.run_epoch, []

    def run_interrupted_epoch(trainer, on_progress):
        epochs.append(position := (trainer.loop.stage, trainer.epoch))
        if position == (stage, epoch) and epochs.count(position) == 1:
            raise KeyboardInterrupt
        run_epoch(trainer, on_progress)

    monkeypatch.setattr(ScratchTrainer, "run_epoch", run_interrupted_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_digits(INDEPENDENT)
    resumed = composite.train(resume=True, verbose=False)

    assert len(epochs) == 4 + 3 + 1
    expected = train_digits(INDEPENDENT)
    assert read_manifest(resumed.directory).files == read_manifest(expected.directory).files


@pytest.mark.parametrize("refit", [False, True])
def test_edits_work_on_two_networks(train_digits, test_images, device, refit):
    refitted = {"space.refit": True, "memory.per_class": "all"} if refit else {}
    model = train_digits(INDEPENDENT | refitted)
    nines = test_images.pixels[test_images.labels == 9].movedim(1, -1).numpy()

    model.remove("9")
    model.add("nine", list(nines[:10]))

    assert model.state.prototypes.means.device.type == device
    labels = [p["label"] for p in model.predict(list(nines[10:]))]
    assert labels.count("nine") > len(labels) / 2
