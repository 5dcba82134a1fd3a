"""Time the web page's classes view in Chromium, on a model with many classes.

The model is that of many_classes.py, which has no thumbnails. Requires the extra `test`.
"""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import click
from clients import Client, serve_model
from many_classes import build_model
from playwright.sync_api import Page, sync_playwright
from timing import measure_median_durations


def measure_view(page: Page, client: Client, round_count: int) -> dict[str, float]:
    """Return the median seconds from each action until its result is in the DOM."""
    token = client.http.headers["Authorization"].removeprefix("Bearer ")

    def load_page() -> None:
        page.goto("about:blank")
        page.goto(f"{client.http.base_url}#token={token}&view=classes")
        page.wait_for_selector("#class-list a")

    def search_classes(query: str, expected_name: str) -> None:
        page.fill("#search", query)
        page.wait_for_selector(f"#class-list li:first-child [name='{expected_name}']")

    def open_class() -> None:
        page.locator("#class-list a").first.dispatch_event("click")
        page.wait_for_selector("#photo-list input")

    jobs: dict[str, Callable[[], object]] = {
        "Load the classes view": load_page,
        "Search, few matches": partial(search_classes, "class 77", "class 77"),
        "Search, all classes match": partial(search_classes, "class", "class 0"),
        "Open a class": open_class,
    }
    return measure_median_durations(jobs, round_count)


@click.command(help=__doc__)
@click.option("--classes", "class_count", type=click.IntRange(100), default=10_000)
@click.option("--model", "model_directory", help="An earlier result of many_classes.build_model.")
@click.option("--rounds", "round_count", default=5)
def main(class_count: int, model_directory: str | None, round_count: int) -> None:
    with TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        if not model_directory:
            os.chdir(temporary_directory)
            build_model(class_count)
        with serve_model(model_directory or str(Path("model").absolute())) as client:
            click.echo(f"{client.send_request('GET', '/health')['classes']:,} classes")
            start_time = perf_counter()
            client.send_request("GET", "/findings")
            durations = {"Findings, once per version": perf_counter() - start_time}
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            durations |= measure_view(browser.new_page(), client, round_count)
    for title, seconds in durations.items():
        click.echo(f"{title:<30}{seconds:8.3f} s")


if __name__ == "__main__":
    main()
