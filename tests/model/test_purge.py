"""`remove --purge`: the thumbnail cache, the default report pages, and other models."""

import errno
import json
import re
import shutil
from base64 import b64decode
from contextlib import chdir
from pathlib import Path

import pytest

import composite
from composite.reports import directory_scores
from support.images import generate_images, write_dataset

PAGE = Path("runs/eval-1/mistakes.html")


def read_images(page):
    return set(map(b64decode, re.findall(r'jpeg;base64,([^"]*)', page.read_text("utf-8"))))


def read_cache(model):
    return set(map(model.image_cache.read_thumbnail, model.image_cache.list_hashes()))


def read_thumbnails(model, name):
    exemplars = model.state.exemplars
    hashes = exemplars.content_hashes[exemplars.labels == model.classes.index(name)]
    return set(map(model.image_cache.read_thumbnail, hashes.tolist()))


def remove_tags(page):
    """Make `page` and the cache like those of release 0.2.0, which recorded no hash or path."""
    page.write_text(re.sub(r'data-stored="[^"]*" ', "", page.read_text("utf-8")), "utf-8")
    for directory in [*Path("cache").rglob("pages"), *Path("cache").rglob("copies")]:
        shutil.rmtree(directory)


@pytest.fixture
def fig_thumbnails(photo_model):
    """Also write queries/, in which stored and new images of fig have the label jam."""
    write_dataset("queries", {"fig": 3}, start=9)
    Path("queries/fig").rename("queries/jam")
    return read_thumbnails(photo_model, "fig")


@pytest.mark.parametrize("scenario", ["default", "moved model", "deleted cache", "untagged page"])
def test_purge_removes_only_removed_images_from_page(
    photo_model, fig_thumbnails, run_cli, scenario
):
    run_cli("eval", "--dataset", "queries")
    images, cached = read_images(PAGE), read_cache(photo_model)
    assert images & fig_thumbnails
    if scenario == "moved model":
        Path("runs/photos").rename("runs/moved")
    elif scenario == "deleted cache":
        shutil.rmtree("cache")
    elif scenario == "untagged page":
        remove_tags(PAGE)

    run_cli("remove", "fig", "--purge")

    assert read_images(PAGE) == images - fig_thumbnails != set()
    expected = set() if scenario == "deleted cache" else cached - fig_thumbnails
    assert read_cache(photo_model) == expected


def test_purge_removes_single_image_after_earlier_removal(photo_model, fig_thumbnails, run_cli):
    run_cli("eval", "--dataset", "queries")
    images, cached = read_images(PAGE), read_cache(photo_model)
    run_cli("remove", "--photo", "photos/fig/9.png")
    assert read_cache(photo_model) == cached
    run_cli("remove", "--purge")
    (removed,) = cached - read_cache(photo_model)
    assert images - read_images(PAGE) == {removed}


@pytest.mark.parametrize("has_cache", [True, False])
def test_purge_finds_page_written_in_other_directory(fig_thumbnails, run_cli, has_cache):
    if not has_cache:
        shutil.rmtree("cache")
    Path("work").mkdir()
    with chdir("work"):
        run_cli("eval", "--dataset", "../queries", "--model", "../runs/photos")
    assert read_images("work" / PAGE) & fig_thumbnails
    run_cli("remove", "fig", "--purge")
    assert not read_images("work" / PAGE) & fig_thumbnails


@pytest.mark.parametrize("directory", ["runs/photos", "model"])
def test_purge_finds_untagged_page_near_model(fig_thumbnails, run_cli, directory):
    Path("runs/photos").rename(directory)
    run_cli("eval", "--dataset", "queries", "--model", directory)
    remove_tags(PAGE)
    with chdir("queries"):
        run_cli("remove", "fig", "--purge", "--model", f"../{directory}")
    assert not read_images(PAGE) & fig_thumbnails


def test_purge_preserves_thumbnails_until_last_copy_is_purged(photo_model, fig_thumbnails, run_cli):
    """One copy is beside the model and was never opened. The other is far from it."""
    copies = [Path(shutil.copytree("runs/photos", p)).resolve() for p in ("a/b/c", "runs/backup")]
    distant = composite.load(copies[0])
    distant.add("kale", generate_images("kale", 2))
    distant.save()
    run_cli("eval", "--dataset", "queries", "--model", copies[0])
    page, cached = PAGE.read_bytes(), read_cache(photo_model)

    result = run_cli("remove", "fig", "--purge", "--model", "runs/photos", "--json")

    assert json.loads(result.stdout)["other_copies"] == list(map(str, copies))
    assert (PAGE.read_bytes(), read_cache(photo_model)) == (page, cached)
    for copy in copies:
        run_cli("remove", "fig", "--purge", "--model", copy)
    assert read_cache(photo_model) == cached - fig_thumbnails
    assert not read_images(PAGE) & fig_thumbnails


def test_purge_preserves_other_model_and_explicit_report(fig_thumbnails, run_cli, train_photos):
    other = train_photos({"fig": 10, "jam": 2})
    run_cli("eval", "--dataset", "queries", "--model", other.directory)
    run_cli("eval", "--dataset", "queries", "--model", "runs/photos", "--report", "mine.html")
    pages = {page: page.read_bytes() for page in (PAGE, Path("mine.html"))}
    assert read_images(PAGE) & fig_thumbnails
    run_cli("remove", "fig", "--purge", "--model", "runs/photos")
    assert {page: page.read_bytes() for page in pages} == pages
    assert read_thumbnails(other, "fig") == fig_thumbnails


def test_purge_reports_unwritable_page(photo_model, fig_thumbnails, run_cli, monkeypatch):
    def deny_write(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    run_cli("eval", "--dataset", "queries")
    monkeypatch.setattr(directory_scores, "write_file_atomically", deny_write)
    message = run_cli("remove", "fig", "--purge", status=1).stderr
    assert f"The change is saved, but {PAGE.resolve()} (Permission denied)" in message
    assert not read_cache(photo_model) & fig_thumbnails
