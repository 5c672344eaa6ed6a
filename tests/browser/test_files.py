"""A run's files, and the destinations of alerts."""

from PIL import Image
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import assert_accessible, button, sign_in
from tests.support.service import TOKEN
from trainprobe_client import track


def test_a_slider_steps_through_images_and_html_files_are_shown_as_text(
    page, api, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    html = "<script>document.title = 'ran'</script>"
    with track(url=api.url, token=TOKEN, exit_seconds=60, console=False) as run:
        for width in (10, 20):
            Image.new("RGB", (width, 10)).save(f"epoch{width}.png")
            run.save(f"epoch{width}.png")
        (tmp_path / "page.html").write_text(html)
        run.save("page.html")
        (tmp_path / "train.log").write_text("first line\n" + f"{'.' * 99}\n" * 3000 + "last line")
        run.save("train.log")
        for name in (
            "debug.log",
            "run-1/run-1.wandb",
            "run-1/files/config.yaml",
            "run-1/files/a.pt",
        ):
            run.save("page.html", f"wandb/{name}")
        eventually(lambda: len(api.client.list().runs) and len(api.client.files(run.id)) == 8)
        sign_in(page, api.url, f"/runs/{run.id}")
        image, slider = page.locator(".galleries img"), page.locator(".galleries input")
        expect(image).to_have_js_property("naturalWidth", 20)
        slider.press("ArrowLeft")
        expect(image).to_have_js_property("naturalWidth", 10)
        run.save("epoch20.png", "epoch30.png")
    expect(slider).to_have_attribute("max", "2")
    expect(slider).to_be_focused()
    expect(image).to_have_js_property("naturalWidth", 10)
    expect(page.locator(".files td:first-child", has_text="wandb")).to_have_text(
        ["wandb/run-1/files/a.pt"]
    )
    assert_accessible(page)
    button(page, "View page.html").click()
    expect(page.locator("dialog pre")).to_have_text(html)
    button(page, "Close").click()
    button(page, "View train.log").click()
    expect(page.locator("dialog pre")).to_contain_text("last line")
    button(page, "Start").click()
    expect(page.locator("dialog pre")).to_contain_text("first line")


def test_a_destination_is_added_and_tested_and_its_url_is_never_shown(page, api, webhook):
    sign_in(page, api.url, "/account")
    page.locator("#new-destination").click()
    page.get_by_role("dialog").get_by_label("Label").fill("chat")
    page.get_by_role("dialog").get_by_label("URL").fill(webhook.url)
    button(page, "Add").click()
    button(page, "Test").click()
    assert len(eventually(webhook.titles)) == 1
    expect(page.locator("#destinations")).to_contain_text("Last delivered")
    assert webhook.url not in page.content()
