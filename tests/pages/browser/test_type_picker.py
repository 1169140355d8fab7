import pytest
from playwright.sync_api import expect

from tests.pages.browser.steps import follow, press
from tests.pages.test_long_catalog import NAMES, fill_catalog
from tests.pages.visitors import portal_link
from tests.support.stack import Stack


@pytest.mark.slow
@pytest.mark.parametrize("has_scripts", [True, False])
def test_types_from_two_searches_are_saved_together(new_page, sink, tmp_path, has_scripts):
    with Stack(f"sqlite:///{tmp_path}/test.db", tmp_path, workers=0) as stack:
        fill_catalog(stack)
        customer, page = stack.customer(), new_page(java_script_enabled=has_scripts)
        page.goto(portal_link(customer))
        follow(page, "Add an endpoint")
        page.get_by_label("URL", exact=True).fill(sink.hook().url)
        page.get_by_label("Only these types").check()
        for count, (search, name) in enumerate([("оплачен", NAMES[400]), ("請求書", NAMES[500])], 1):
            page.get_by_label("Find a type").fill(search)
            page.get_by_label("Find a type").press("Enter")
            expect(page.locator("#type-choices input")).to_have_count(count)
            page.get_by_label(name).check()
        assert stack.api.every("/v1/endpoints") == []
        press(page, "Add endpoint")
        page.wait_for_url("**/endpoints/ep_*")
        assert stack.api.every("/v1/endpoints")[0]["event_types"] == [NAMES[400], NAMES[500]]
