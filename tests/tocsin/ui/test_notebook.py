from playwright.sync_api import expect

import tocsin
from tests.support.scoring import noise


def test_a_result_is_charted_in_a_frame_whose_links_stay_within_it(tmp_path, page):
    values, name = 50 + noise((300, 2)), '"></iframe><h2>pump'
    values[200, 0] = 777.25
    table = {"host": ["a", "b"] * 300, "flow": values.ravel()}
    notebook = tmp_path / "notebook.html"
    notebook.write_text("<meta charset=utf-8>" + tocsin.score(table, name=name)._repr_html_())
    page.goto(notebook.as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Alerts").click()
    frame.locator("a.row", has_text="777").first.click()
    expect(frame.locator("h1")).to_contain_text(name)
    expect(frame.locator(".panel path.value").first).to_be_visible()
    assert page.locator("h2").count() == 0
    assert page.frames[1].url.startswith("about:srcdoc#")
