"""The web page, in Chromium."""

import io
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pillow_heif
from PIL import Image
from playwright.sync_api import expect

import composite
from composite.pipeline.empty import create_empty_model
from support.browser import add_files, answer_dialog, create_files, measure_image, open_view
from support.images import CLASS_NAMES, generate_image, generate_images
from support.server import AUTH_HEADERS, TOKEN, start_server

MARKUP_NAME = '<img src=x onerror="alert(1)"> & #kiwi=100%'


def load_counts(model):
    return composite.load(model.directory).counts


def test_page_builds_model_from_empty_in_batches_and_retrains(open_page, weights_path):
    model = create_empty_model(Path("new"), str(weights_path))
    with start_server(model, max_files=2) as client:
        page = open_page(client)
        open_view(page)
        expect(page.locator("#welcome")).to_be_visible()
        add_files(page, create_files("fig", 3), "fig")
        expect(page.locator("#name")).to_have_value("")
        page.set_input_files("#camera", create_files("jam", 1))
        page.click("#select-latest")
        page.fill("#name", "jam")
        page.keyboard.press("Enter")
        expect(page.locator("article h2").first).to_have_text("jam")
        expect(page.locator("#welcome")).to_be_hidden()
        page.get_by_role("link", name="Classes").click()
        expect(page.locator("#finding-list")).to_contain_text("jam has only one image.")
        with page.expect_file_chooser() as chooser:
            page.locator("#findings li", has_text="only one image").get_by_role("button").click()
        chooser.value.set_files(create_files("jam", 1, start=0))
        expect(page.locator("#message")).to_contain_text("Added 1 image to jam.")
        page.click("#retrain")
        answer_dialog(page, "Retrain")
        expect(page.locator("#message")).to_contain_text("The model is retrained.")
        page.click("#retrain")
        answer_dialog(page, "Retrain")
        expect(page.locator("#message")).to_contain_text("Retraining gave the same model")
    assert load_counts(model) == {"fig": 3, "jam": 2}
    assert composite.history("new")[-1].action == "retrain"


def test_page_keeps_names_as_text_and_fits_360_pixels(client, open_page, photo_model):
    page, request_urls = open_page(client, viewport={"width": 360, "height": 640}), []
    page.on("request", lambda request: request_urls.append(request.url))
    name = MARKUP_NAME + "W" * 60

    def check_page():
        assert page.locator("img[src=x], i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    open_view(page)
    assert TOKEN not in page.url
    page.set_input_files("#files", create_files("kiwi", 4))
    expect(page.locator("article input:checked")).to_have_count(0)
    page.locator("article").last.scroll_into_view_if_needed()
    page.check("#select-queries")
    page.fill("#name", name)
    page.click("#add-button")
    expect(page.locator("#message")).to_contain_text(f"Added 4 images to {name}.")
    expect(page.locator("#message")).to_be_in_viewport(ratio=1)
    expect(page.locator("article li:first-child .label")).to_have_text([name] * 4)
    check_page()
    page.locator("article").first.get_by_role("link").first.click()
    expect(page.locator("#class-name")).to_have_text(name)
    assert measure_image(page.locator("#photo-list img").first) == [256, 192]
    check_page()
    for view, selector in ("Classes", "#class-list"), ("History", "#versions"):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator(selector)).to_contain_text(name)
        check_page()
    page.get_by_role("link", name="API").click()
    expect(page.locator("h2").first).to_have_text("POST /predict")
    expect(page.locator("tr", has_text="top_k").locator("td").last).to_have_text("5")
    check_page()
    assert load_counts(photo_model)[name] == 4
    assert all(url.startswith((str(client.base_url), "blob:", "data:")) for url in request_urls)


def test_page_asks_before_moving_images_and_emptying_class(page, photo_model):
    open_view(page)
    add_files(page, create_files("fig", 10, start=0), "JAM")
    expect(page.get_by_role("dialog")).to_contain_text("“fig” will have no image left")
    answer_dialog(page, "Cancel")
    expect(page.locator("#name")).to_have_value("")
    assert load_counts(photo_model) == photo_model.counts
    page.check("#select-queries")
    page.fill("#name", "jam")
    page.click("#add-button")
    answer_dialog(page, "Move")
    expect(page.locator("#message")).to_contain_text("which removed fig")
    assert load_counts(photo_model)["jam"] == 20


def test_class_is_managed_by_keyboard_and_restored_from_history(page, photo_model):
    def press_control(selector, key="Enter"):
        target = page.locator(selector).first
        expect(target).to_be_enabled()
        assert target.evaluate("element => element.tabIndex") == 0
        target.press(key)

    def submit_text(text, expected_message):
        expect(page.locator("dialog input")).to_be_focused()
        page.keyboard.insert_text(text)
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text(expected_message)
        expect(page.locator("main :focus")).to_be_attached()

    open_view(page, "classes")
    page.fill("#search", "CAFE")
    expect(page.locator("#class-list strong")).to_have_text(["café au lait"])
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    press_control("#photo-list input", "Space")
    press_control("#move-photos")
    submit_text("bean", "Moved 1 image from café au lait to bean.")
    expect(page.locator("#photo-list input")).to_have_count(9)
    press_control("#photo-list input", "Space")
    press_control("#remove-photos")
    expect(page.locator("#photo-list input")).to_have_count(8)
    press_control("#rename-class")
    submit_text("latte", "Renamed café au lait to latte.")
    expect(page.locator("#class-name")).to_have_text("latte")
    press_control("#merge-class")
    submit_text("date", "Merged latte into date.")
    expect(page.locator("#photo-list input")).to_have_count(18)
    press_control("#remove-class")
    press_control("dialog .primary")
    expect(page.locator("#classes-view")).to_be_visible()
    assert load_counts(photo_model).keys() == set(CLASS_NAMES) - {"café au lait", "date"}

    page.reload()
    expect(page.locator("#undo")).to_have_text("Undo: Removed date, with 18 images")
    press_control("nav [data-views=history]")
    press_control("#versions li:last-child button")
    expect(page.locator("#versions .undone")).to_have_count(5)
    assert load_counts(photo_model) == photo_model.counts
    press_control("#redo")
    expect(page.locator("#message")).to_contain_text("Redone: Moved 1 image")
    assert load_counts(photo_model)["bean"] == 11


def test_finding_moves_mislabeled_image_in_one_click(page, photo_model):
    photo_model.add("apple", generate_images("jam", 1, start=50))
    photo_model.save()
    open_view(page, "classes")
    page.locator("#findings").get_by_role("button", name="Move to jam").click()
    expect(page.locator("#message")).to_contain_text("Moved 1 image from apple to jam.")
    expect(page.locator("#findings").get_by_role("button", name="Move to jam")).to_have_count(0)
    assert load_counts(photo_model)["jam"] == 11


def test_page_neither_recreates_nor_silently_undoes_external_rename(page, client, photo_model):
    open_view(page)
    page.set_input_files("#files", create_files("fig", 1))
    page.check("#select-queries")
    page.fill("#name", "fig")
    client.post("/classes/rename", json={"name": "fig", "to": "plum"}, headers=AUTH_HEADERS)
    expect(page.locator("#undo")).to_have_text("Undo: Renamed fig to plum")
    page.click("#add-button")
    expect(page.locator("#message")).to_contain_text("based on an older version")
    page.click("#undo")
    expect(page.get_by_role("dialog")).to_contain_text("“Renamed fig to plum” was not done in")
    answer_dialog(page, "Cancel")
    assert "fig" not in load_counts(photo_model)


def test_page_recovers_from_old_token_and_lost_connection(page):
    page.goto("/#token=from-an-earlier-start")
    expect(page.locator("#rejected")).to_be_visible()
    page.set_input_files("#files", create_files("<ice>", 1))
    expect(page.locator(".label").first).to_have_text("<ice>")
    assert page.locator("article button, .strip").count() == 0
    page.locator("#rejected button").click()
    answer_dialog(page, "Connect", f"http://localhost:8000/#token={TOKEN}")
    expect(page.get_by_role("button", name="Assign")).to_have_count(3)
    expect(page.locator("#rejected")).to_be_hidden()
    page.context.set_offline(True)
    page.get_by_role("button", name="Assign").first.click()
    expect(page.locator("#message")).to_contain_text("The server did not answer.")
    expect(page.locator("#offline")).to_be_in_viewport()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    page.get_by_role("button", name="Assign").first.click()
    expect(page.locator("#message")).to_contain_text("Added 1 image to <ice>.")


def test_page_previews_dropped_tiff_and_heic_without_token(page):
    pillow_heif.register_heif_opener()
    files = {"notes.txt": list(b"text")}
    for image_format in "TIFF", "HEIF":
        Image.fromarray(generate_image("fig", 0)).save(buffer := io.BytesIO(), image_format)
        files[f"fig.{image_format}"] = list(buffer.getvalue())
    page.goto("/")
    expect(page.locator("#locked")).to_be_visible()
    data_transfer = page.evaluate_handle(
        """files => {
            const data = new DataTransfer();
            for (const name in files) data.items.add(new File([new Uint8Array(files[name])], name));
            return data;
        }""",
        files,
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": data_transfer})
    expect(page.locator("article").first).to_contain_text("No preview")
    expect(page.locator("article").first).to_contain_text("notes.txt is corrupt")
    for index in 1, 2:
        expect(page.locator("article").nth(index).locator("img")).to_have_js_property(
            "naturalHeight", 288
        )
    expect(page.locator("article").nth(1).locator(".label").first).to_have_text("fig")


def test_cross_origin_requests_are_blocked_despite_token(page, client, photo_model):
    Path("site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory="site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        Thread(target=site.serve_forever).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    script = """([url, token]) => {
        const headers = {Authorization: `Bearer ${token}`};
        return Promise.all([
            fetch(`${url}/classes`),
            fetch(`${url}/photos?name=fig`, {headers}),
            fetch(`${url}/classes?name=fig`, {method: "DELETE", headers}),
        ].map(request => request.then(() => "allowed", () => "blocked")));
    }"""
    assert page.evaluate(script, [str(client.base_url).rstrip("/"), TOKEN]) == ["blocked"] * 3
    assert composite.load(photo_model.directory).run.checksum == photo_model.run.checksum
