"""The form for a new run."""

import os
import re

from playwright.sync_api import expect

from tests.support.browser import button, sign_in
from tests.support.service import TOKEN
from tests.support.toys import SOURCE


def submitted(page, api):
    button(page, "Submit").click()
    page.wait_for_url("**/runs/*")
    return api.client.get(page.url.rpartition("/")[2])


def test_a_form_keeps_what_was_typed_and_submits_and_cancels(page, api, tmp_path):
    sign_in(page, api.url)
    page.get_by_role("link", name="Try a built-in example").click()
    page.get_by_label("Upload a file").check()
    (file := tmp_path / "a.py").write_text("# an earlier draft")
    (chooser := page.get_by_label("File", exact=True)).set_input_files(file)
    file.write_text(SOURCE)
    os.utime(file, (0, 1e9))
    button(page, "Submit").click()
    expect(chooser).to_have_accessible_description(re.compile("a.py has changed or moved"))
    chooser.set_input_files(file)
    page.get_by_label("Kind").select_option("lr-range")
    page.get_by_label("Params").fill("width = 8\n")
    start, steps = page.get_by_label("Start learning rate"), page.get_by_label("Steps", exact=True)
    start.fill("0,001"), steps.fill("1")
    button(page, "Submit").click()
    expect(start).to_have_accessible_description(re.compile('"0,001" has a comma'))
    start.fill(" 1e-3 ")
    button(page, "Submit").click()
    expect(steps).to_have_accessible_description(re.compile("It should be at least 2"))
    steps.fill("50")
    button(page, "Submit").click()

    expect(page.locator("#progress")).to_contain_text(
        "Number 1 in the queue. No worker is connected."
    )
    [run] = api.client.list().runs
    assert (run.probe["start_lr"], run.probe["steps"], run.params) == (1e-3, 50, {"width": 8})
    page.get_by_text("Code", exact=True).click()
    expect(page.locator("#code pre")).to_contain_text("def workload")
    button(page, "Cancel").click()
    expect(page.locator("#state")).to_have_text("cancelled")

    page.get_by_role("link", name="Rerun").click()
    steps.fill("60")
    button(page, "Submit").click()
    expect(page.locator("#state")).to_have_text("queued")
    again = api.client.list().runs[0]
    assert (again.code, again.params, again.probe) == (
        run.code,
        run.params,
        run.probe | {"steps": 60},
    )


def test_params_are_read_as_on_the_command_line_and_errors_appear_at_their_fields(page, api):
    sign_in(page, api.url, "/new")
    page.get_by_label("Kind").select_option("lr-range")
    params, start = page.get_by_label("Params"), page.get_by_label("Start learning rate")
    params.fill("lr=0,001")
    start.fill("0")
    button(page, "Submit").click()
    expect(params).to_have_accessible_description(re.compile("one number or several"))
    expect(start).to_have_accessible_description(re.compile("should be greater than 0"))
    start.clear()
    params.fill("a=8 act=tanh\nbetas=(0.9, 0.95)\nn=10_000")
    typed = {"a": 8, "act": "tanh", "betas": [0.9, 0.95], "n": 10_000}
    assert submitted(page, api).params == typed


def test_a_rerun_brings_back_pasted_code_for_editing(page, api):
    tags = ["one, whole", "two"]
    broken = api.submit(example=None, source="def mine(:\n", factory="mine", tags=tags)
    sign_in(page, api.url, f"/new?rerun={broken}")
    code = page.get_by_label("Code", exact=True)
    expect(code).to_have_value("def mine(:\n")
    code.fill("def mine(): ...\n")
    run = submitted(page, api)
    assert (run.code.factory, run.tags) == ("mine", tags)
    stored = api.http.get(f"/bundles/{run.code.bundle.digest}/file?path=workload.py")
    assert stored.text == "def mine(): ...\n"


def test_a_rerun_keeps_its_name_only_with_its_code(page, api):
    first = api.submit(example=None, source=SOURCE, file_name="first.py")
    sign_in(page, api.url, f"/new?rerun={first}")
    code, name = page.get_by_label("Code", exact=True), page.get_by_label("Name", exact=True)
    code.fill(SOURCE.replace("Adam", "SGD"))
    expect(name).to_have_value("first.py")
    page.get_by_label("An example").check()
    expect(name).to_have_value("")
    page.get_by_label("Paste code").check()
    expect(name).to_have_value("first.py")
    code.fill("print('other')")
    page.get_by_label("Steps of the real run").fill("9")
    page.get_by_label("Params").fill("width=8")
    button(page, "Submit").click()
    expect(page.locator("#field-params-problem")).to_contain_text("A script takes no params.")
    page.get_by_label("Params").clear()
    assert submitted(page, api).name == "workload.py"


def test_a_rerun_keeps_a_scripts_arguments(page, api):
    script = {"path": "fit.py", "args": ["--name", "it's a b", ""], "steps": 9}
    first = api.client.get(api.submit(example=None, source="pass", script=script))
    for place in ("Paste code", "An earlier run's code"):
        page.context.clear_cookies()
        sign_in(page, api.url, f"/new?rerun={first.id}")
        expect(button(page, "Submit")).to_be_enabled()
        page.get_by_label(place).check()
        assert submitted(page, api).code == first.code


def test_typed_code_survives_a_reload_a_sign_in_and_back(page, api):
    sign_in(page, api.url, "/new")
    page.get_by_label("Kind").select_option("lr-range")
    page.get_by_label("Paste code").check()
    code = page.get_by_label("Code", exact=True)
    code.fill(SOURCE)
    page.get_by_label("Steps", exact=True).fill("7")
    page.reload()
    expect(code).to_have_value(SOURCE)

    page.context.clear_cookies()
    button(page, "Submit").click()
    page.get_by_label("Token").fill(TOKEN)
    button(page, "Sign in").click()
    expect(code).to_have_value(SOURCE)
    assert submitted(page, api).probe["steps"] == 7
    page.go_back()
    expect(code).to_have_value(SOURCE)

    page.goto(f"{api.url}/account")
    page.goto(f"{api.url}/new")
    expect(page.get_by_label("Example", exact=True)).to_be_visible()


def test_a_second_click_makes_no_second_run(page, api):
    sign_in(page, api.url, "/new")
    expect(button(page, "Submit")).to_be_enabled()
    button(page, "Submit").evaluate("(button) => { button.click(); button.click(); }")
    page.wait_for_url("**/runs/*")
    assert api.client.list().total == 1


def test_a_viewer_is_offered_no_submit(page, api):
    sign_in(page, api.url, "/new", api.add_user("guest", "viewer"))
    expect(page.get_by_label("Kind")).to_be_visible()
    expect(button(page, "Submit")).to_have_count(0)
