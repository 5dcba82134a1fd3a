"""Deletion of removed images from the files that were written outside the model directory."""

from contextlib import suppress
from pathlib import Path

from composite.errors import ModelError
from composite.model.discovery import RUNS_DIRECTORY
from composite.reports.directory_scores import remove_images_from_page
from composite.storage import keys, repository
from composite.storage.image_cache import ImageCache, compute_path_id
from composite.storage.record import Record
from composite.storage.tensor_groups import read_group


def purge_images(directory: Path, model_id: str, retained_hashes: set[int]) -> list[Path]:
    """Delete the thumbnails, cached or in default report pages, that are not in `retained_hashes`.

    A thumbnail stays cached while another copy of the model stores its image. Return those copies.
    """
    cache, directory = ImageCache(model_id), directory.resolve()
    manifests = _find_nearby_files(directory, f"*/{repository.MANIFEST_NAME}")
    manifests |= {copy / repository.MANIFEST_NAME for copy in cache.list_paths("copies")}
    other_models = {path.parent.resolve() for path in manifests if path.is_file()} - {directory}
    removed_hashes = cache.list_hashes() - retained_hashes
    shared_hashes = {m: removed_hashes & _read_stored_hashes(m, model_id) for m in other_models}
    removed_hashes.difference_update(*shared_hashes.values())

    thumbnails = list(filter(None, map(cache.read_thumbnail, removed_hashes)))
    pages = {*cache.list_paths("pages"), *_find_nearby_files(directory, "eval-*/mistakes.html")}
    copy_id, failures = compute_path_id(directory), []
    for page in sorted({page.resolve() for page in pages if page.is_file()}):
        try:
            if not _is_page_of(page, other_models):
                remove_images_from_page(page, copy_id, retained_hashes, thumbnails)
        except OSError as error:
            failures.append(f"{page} ({error.strerror})")
    cache.delete_images(removed_hashes)
    if failures:
        raise ModelError(
            f"The change is saved, but {', '.join(failures)} cannot be rewritten, and may show "
            "the removed images. Delete it manually."
        )
    return sorted(model for model, hashes in shared_hashes.items() if hashes)


def _find_nearby_files(directory: Path, pattern: str) -> set[Path]:
    """Search where the cache has no record: in runs/, and beside the model `directory`."""
    roots = RUNS_DIRECTORY, directory.parent, directory.parent / RUNS_DIRECTORY
    return {path for root in roots for path in root.glob(pattern)}


def _is_page_of(page: Path, directories: set[Path]) -> bool:
    """A page tags each stored image with the path id of its model's directory."""
    content = page.read_bytes()
    return any(compute_path_id(directory).encode() in content for directory in directories)


def _read_stored_hashes(directory: Path, model_id: str) -> set[int]:
    """Return the content hashes in all versions of `directory`, if it holds `model_id`."""
    hashes = set[int]()
    with suppress(ModelError):  # corrupt, or another program's model.json
        manifest = repository.read_manifest(directory)
        record = Record.from_manifest(manifest, directory)
        if not record.finished or record.model_id != model_id:
            return hashes
        for name, checksum in manifest.list_retained_files():
            if name in ("graph", "archive", "negatives"):
                group = read_group(directory, name, checksum)
                if isinstance(group, dict) and (key := keys.GRAPH_KEYS["content_hashes"]) in group:
                    hashes.update(group[key].tolist())
    return hashes
