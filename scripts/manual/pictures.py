"""Takes the manual's pictures in Chromium, from a demo that it starts and stops."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import expect, sync_playwright

from tests.pages.browser.steps import chromium, follow, press, sign_in_as
from tests.support.processes import DISPATCHER, ROOT, Process, environment, free_port


def take(folder):
    env = environment(PORT=free_port(), DISPATCHER_PRODUCT_NAME="Shop")
    with (
        TemporaryDirectory() as scratch,
        Process([*DISPATCHER, "demo", "--minutes=0"], Path(scratch, "log"), env=env, cwd=scratch) as demo,
        sync_playwright() as playwright,
        chromium(playwright) as browser,
    ):
        demo.wait_until(lambda: "The demo is running" in demo.output)
        sign_in = Path(scratch, "dispatcher-demo/demo-sign-in.txt").read_text()
        printed = dict(re.findall(r"^ *(\w[\w ]*?)  +([^\s,]+)", sign_in, re.MULTILINE))
        page = browser.new_page(viewport={"width": 1100, "height": 690}, timezone_id="UTC")
        for name in _visit(page, printed):
            page.wait_for_load_state()
            page.mouse.move(0, 0)
            page.screenshot(path=folder / f"{name}.png")
        demo.stop()


def _visit(page, printed):
    """Yields a picture's name whenever the page shows it."""
    sign_in_as(page, printed["Staff console"], printed["Sign in as"], printed["Password"])
    page.get_by_role("searchbox").fill(printed["Search for"])
    press(page, "Search")
    failed = page.get_by_role("listitem").filter(has_text="404 Not Found")
    expect(failed).to_be_visible()
    expect(page.get_by_role("listitem").filter(has_text="Delivered at").first).to_be_visible()
    delivery = failed.get_by_role("link", name="Attempts").get_attribute("href").rpartition("/")[2]
    yield "console-event"

    follow(page, "Recover since then")
    page.locator("#confirm").scroll_into_view_if_needed()
    yield "console-recover"

    page.goto(printed["Customer portal"])
    portal = page.url.partition("?")[0]
    follow(page, "Deliveries")
    expect(page.get_by_role("heading", level=1)).to_have_text("Deliveries")
    yield "portal-log"

    page.goto(f"{portal}deliveries/{delivery}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Failed")
    yield "portal-delivery"


if __name__ == "__main__":
    take(ROOT / "docs/images")
