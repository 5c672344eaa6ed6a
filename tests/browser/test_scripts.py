"""Uploading a script on the New run page, and getting its advised command."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.scripts import EPOCHS, SET_UP

pytestmark = pytest.mark.full


def upload(page, url, name):
    sign_in(page, url, "/new")
    page.get_by_label("Upload a file").check()
    file = {"name": name, "mimeType": "text/plain", "buffer": (SET_UP + EPOCHS).encode()}
    page.get_by_label("File", exact=True).set_input_files(file)


def test_an_uploaded_script_gets_an_advised_command(page, laptop):
    upload(page, laptop.url, "fit.py")
    arguments, submit = page.get_by_label("Script's arguments"), page.locator("#submit")
    arguments.fill("--epochs '40")
    submit.click()
    expect(page.locator(".field .problem").filter(has_text="No closing quotation")).to_be_visible()
    arguments.fill("--epochs 40 -l 1e-3")
    submit.click()
    command = page.locator(".snippet pre")
    expect(command).to_contain_text("python fit.py --epochs 40 -l 0.", timeout=200_000)
    assert laptop.client.get(page.url.rpartition("/")[2]).code.bundle.file == "fit.py"


def test_a_script_with_no_arguments_keeps_its_name(page, api):
    upload(page, api.url, "bare.py")
    page.get_by_label("Kind").select_option("lr-range")
    page.locator("#submit").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("bare.py")
