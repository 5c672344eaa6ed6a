"""A run's files, and where its alerts go."""

from PIL import Image
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import assert_accessible, button, sign_in
from tests.support.service import TOKEN
from trainprobe_client import track


def test_images_are_stepped_through_and_html_stays_text(page, api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    html = "<script>document.title = 'ran'</script>"
    with track(url=api.url, token=TOKEN, exit_seconds=60, console=False) as run:
        for width in (10, 20):
            Image.new("RGB", (width, 10)).save(f"epoch{width}.png")
            run.save(f"epoch{width}.png")
        (tmp_path / "page.html").write_text(html)
        run.save("page.html")
    sign_in(page, api.url, f"/runs/{run.id}")
    expect(page.locator(".galleries img")).to_have_js_property("naturalWidth", 20)
    page.locator(".galleries input").fill("0")
    expect(page.locator(".galleries img")).to_have_js_property("naturalWidth", 10)
    assert_accessible(page)
    button(page, "View").click()
    expect(page.locator("dialog pre")).to_have_text(html)


def test_a_destination_is_added_tried_and_never_shown(page, api, webhook):
    sign_in(page, api.url, "/account")
    page.locator("#new-destination").click()
    page.get_by_role("dialog").get_by_label("Label").fill("chat")
    page.get_by_role("dialog").get_by_label("Address").fill(webhook.url)
    button(page, "Add").click()
    button(page, "Test").click()
    assert len(eventually(webhook.titles)) == 1
    expect(page.locator("#destinations")).to_contain_text("Last delivered")
    assert webhook.url not in page.content()
