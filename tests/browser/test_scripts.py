"""A script from the New run page to its command."""

from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.scripts import EPOCHS, SET_UP


def test_an_uploaded_script_gets_its_own_command_back(page, laptop):
    sign_in(page, laptop.url)
    page.goto(f"{laptop.url}/new")
    page.get_by_label("Upload a file").check()
    file = {"name": "fit.py", "mimeType": "text/plain", "buffer": (SET_UP + EPOCHS).encode()}
    page.get_by_label("File", exact=True).set_input_files(file)
    arguments, submit = page.get_by_label("Script's arguments"), page.locator("#submit")
    arguments.fill("--epochs '40")
    submit.click()
    expect(page.locator(".field .problem").filter(has_text="No closing quotation")).to_be_visible()
    arguments.fill("--epochs 40 -l 1e-3")
    submit.click()
    command = page.locator(".snippet pre")
    expect(command).to_contain_text("python fit.py --epochs 40 -l 0.", timeout=200_000)
