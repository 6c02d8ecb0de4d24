import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image, ImageCms
from playwright.sync_api import expect
from runs import train
from support import need, photo, shardtune

from shardtune.classifier import load
from shardtune.classifier.gate import Gate, write_gate
from shardtune.export.web import RUNTIME_VERSION, write_site

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "node_modules/onnxruntime-web"


@pytest.fixture(scope="module")
def publish(tmp_path_factory):
    """Exports a model's site, and serves it from a subfolder as on a project's page."""
    need(RUNTIME.exists(), "onnxruntime-web: run `npm install --no-package-lock`")
    root = tmp_path_factory.mktemp("host")

    def publish(model):
        words = ["--to", "web", "--output", root / model.name, "--runtime", RUNTIME]
        assert shardtune("export", model, *words).returncode == 0
        return f"http://127.0.0.1:{server.server_port}/{model.name}/"

    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield publish
        server.shutdown()


@pytest.fixture(scope="module")
def address(publish, gated_model):
    return publish(gated_model)


def shown(page):
    labels = page.locator("#answers .label").all_text_contents()
    shares = page.locator("#answers progress").evaluate_all("bars => bars.map(bar => bar.value)")
    return dict(zip(labels, shares, strict=True))


def answer(page, address, path):
    page.goto(address)
    page.set_input_files("#choose", path)
    expect(page.get_by_role("status")).to_have_text(Path(path).name)
    return shown(page)


def test_the_page_sees_the_whole_image_as_predict_does(page, publish, whole_model, awkward):
    [expected] = load(whole_model).predict(awkward.path)
    shares = answer(page, publish(whole_model), awkward.path)
    assert shares == pytest.approx(expected.top, abs=0.005)


def test_the_page_answers_as_predict_does_and_sends_nothing(page, address, awkward):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    expect(page.get_by_role("status")).to_have_text("Ready.")
    loading = list(requests)

    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(awkward.path)
    expect(page.get_by_role("status")).to_have_text("wide.jpg")

    assert list(shown(page)) == list(awkward.top)
    assert shown(page) == pytest.approx(awkward.top, abs=0.005)
    assert page.inner_text(".verdict") == f"Rejected: {awkward.reason}"
    assert "It accepts only: blue." in page.inner_text("main")
    assert page.locator("canvas").evaluate("each => [each.width, each.height]") == [200, 90]
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert requests == loading
    assert all(url.startswith(address) for url in requests)


def test_a_bad_file_gets_an_error_and_the_next_photo_an_answer(page, address, tmp_path):
    page.goto(address)
    page.set_input_files("#choose", {"name": "x.jpg", "mimeType": "image/jpeg", "buffer": b"no"})
    expect(page.get_by_role("alert")).to_contain_text("cannot read x.jpg")

    photo("blue", 0, (900, 700)).save(tmp_path / "large.jpg")
    page.evaluate(
        """bytes => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "large.jpg"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        list((tmp_path / "large.jpg").read_bytes()),
    )
    expect(page.locator(".verdict")).to_have_text("Accepted: blue")
    assert page.inner_text("#error") == ""


@pytest.mark.parametrize("name", ["model.onnx", "ort.js"])
def test_a_failed_download_can_be_tried_again(page, address, awkward, name):
    page.route(f"**/{name}", lambda route: route.fulfill(status=404), times=1)
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text("could not be loaded")
    page.get_by_role("button", name="Try again").click()
    page.set_input_files("#choose", awkward.path)
    expect(page.get_by_role("status")).to_have_text("wide.jpg")
    assert page.inner_text("#error") == ""


def test_each_image_is_judged_and_the_first_answer_is_in_view(page, address, tmp_path):
    paths = [tmp_path / f"{colour}.png" for colour in ("blue", "green")]
    for path in paths:
        photo(path.stem, 0).save(path)
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto(address)
    page.set_input_files("#choose", paths)
    expect(page.locator(".verdict")).to_have_text(["Accepted: blue", "Rejected: grün"])
    expect(page.locator(".verdict").first).to_be_in_viewport(ratio=1)


def test_a_colour_profile_is_applied_as_predict_applies_it(page, address, gated_model, tmp_path):
    """The profile has its red and blue primaries swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = re.sub(b"[rb]XYZ", lambda tag: b"bXYZ" if tag[0] == b"rXYZ" else b"rXYZ", profile)
    photo("red", 0).save(tmp_path / "a.png", icc_profile=swapped)
    [expected] = load(gated_model).predict(tmp_path / "a.png")
    assert expected.label == "blue"
    assert answer(page, address, tmp_path / "a.png") == pytest.approx(expected.top, abs=0.01)


def test_the_page_says_why_it_rejects(page, publish, data, tmp_path):
    run = train(data, tmp_path / "doubting")
    write_gate(run / "model", Gate(["red"], 1.0))
    photo("red", 0).save(tmp_path / "red.png")
    Image.new("RGB", (48, 40), "white").save(tmp_path / "blank.png")
    page.goto(publish(run))
    page.set_input_files("#choose", [tmp_path / "red.png", tmp_path / "blank.png"])
    verdicts = [
        "Not sure enough that it is red",
        "Rejected: unlike the images that the model knows",
    ]
    expect(page.locator(".verdict")).to_have_text(verdicts)


def test_tags_and_values_are_shown(page, publish, other_task_model, awkward):
    [expected] = load(other_task_model).predict(awkward.path)
    shares = answer(page, publish(other_task_model), awkward.path)
    assert shares == pytest.approx(expected.top, abs=0.005)
    if expected.labels:
        assert page.inner_text(".verdict") == ", ".join(expected.labels)
    else:
        name, value = page.inner_text(".verdict").split(": ")
        assert (name, float(value)) == ("weight", pytest.approx(expected.value, abs=2))


def test_a_site_is_replaced_whole(tmp_path):
    site, description = (
        tmp_path / "site",
        {"origin": "Written by shardtune", "classes": ["a"], "gate": None},
    )
    write_site(site, b"old", description, {"ort.js": b""})
    write_site(site, b"new", description, None)
    assert (site / "model.onnx").read_bytes() == b"new"
    assert not (site / "ort.js").exists()
    assert f"onnxruntime-web@{RUNTIME_VERSION}/" in (site / "index.html").read_text()
    assert list(tmp_path.iterdir()) == [site]


def test_only_the_pinned_runtime_is_served(gated_model, tmp_path):
    pins = json.loads((ROOT / "package.json").read_text())["devDependencies"]
    assert pins["onnxruntime-web"] == RUNTIME_VERSION
    (tmp_path / "package.json").write_text('{"version": "1.0.0"}')
    words = ["--to", "web", "--output", tmp_path / "site", "--runtime", tmp_path]
    result = shardtune("export", gated_model, *words)
    assert f"npm install onnxruntime-web@{RUNTIME_VERSION}" in result.stderr
