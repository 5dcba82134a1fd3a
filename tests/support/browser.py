"""Actions on the web page, for the tests that run Chromium."""

from support.images import encode_png, generate_images
from support.server import TOKEN


def open_view(page, view="predict"):
    page.goto(f"/#token={TOKEN}&view={view}")
    page.wait_for_selector("body.authorized")


def create_files(name, count, start=100):
    """Return `count` images of the class `name`, with markup and quotes in their file names."""
    return [
        {"name": f'<i>"{index}"</i>.png', "mimeType": "image/png", "buffer": encode_png(pixels)}
        for index, pixels in enumerate(generate_images(name, count, start))
    ]


def add_files(page, files, class_name):
    """Choose `files` in an empty list, select them, and add them to `class_name`."""
    page.set_input_files("#files", files)
    page.check("#select-queries")
    page.fill("#name", class_name)
    page.click("#add-button")


def answer_dialog(page, button_name, text=None):
    dialog = page.get_by_role("dialog")
    if text is not None:
        dialog.locator("input").fill(text)
    dialog.get_by_role("button", name=button_name).click()


def measure_image(image):
    """Return the [width, height] of the decoded content of the locator `image`."""
    return image.evaluate("i => i.decode().then(() => [i.naturalWidth, i.naturalHeight])")
