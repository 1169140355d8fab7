import pytest
from axe_playwright_python.sync_playwright import Axe

from dispatcher.web.app import create_app
from tests.pages.browser.steps import sign_in
from tests.pages.visitors import failed_delivery, path_for, portal_link

# The second view repeats only the rules that colour and width can change.
VIEWS = [
    ("light", 1200, {}),
    ("dark", 360, {"runOnly": ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]}),
]
SERIOUS = """async options => (await axe.run({...options, resultTypes: ["violations"], preload: false}))
    .violations.filter(each => ["serious", "critical"].includes(each.impact))
    .map(each => `${each.id}: ${each.nodes[0].html}`)"""


def violations_of(page):
    """Serious violations, and sideways scrolling, with everything unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    violations = []
    for scheme, width, options in VIEWS:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        violations += [(page.url, scheme, each) for each in page.evaluate(SERIOUS, options)]
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            violations.append((page.url, width, "scrolls sideways"))
    return violations


@pytest.mark.slow
def test_no_page_has_a_serious_violation_in_light_or_dark_or_on_a_phone(new_page, stack, customer, sink, api):
    api.call("PUT", "/v1/event-types/invoice.paid", {"description": "Paid.", "example": {"n": 1}})
    stack.api_with("emit")
    customer.endpoint(sink.hook(), event_types=["invoice.*"])
    customer.endpoint(sink.hook(), status="paused")
    customer.endpoint(sink.hook(), status="disabled")
    names = failed_delivery(customer, sink, references=["ORD-1"])
    customer.emit(references=["ORD-1"])
    page = new_page()
    page.goto(portal_link(customer))
    sign_in(page, stack, "admin")

    # The console shows the portal's own templates for a customer, so one of those is enough.
    rules = [
        rule.rule
        for rule in create_app(stack.services).url_map.iter_rules()
        if "GET" in rule.methods
        and rule.rule.startswith(("/portal", "/staff"))
        and "." not in rule.rule
        and "/~<" not in rule.rule
        and (not rule.rule.startswith("/staff/customers/") or rule.rule.endswith("<event_id>"))
    ]
    assert len(rules) > 20
    queries = {"search": "?q=ORD-1", "recoveries": f"?id={names['recovery_id']}"}
    page.add_init_script(Axe().axe_script)
    page.add_init_script("addEventListener('load', () => document.getElementById('live')?.click())")
    violations = []
    for rule in rules:
        page.goto(stack.url + path_for(rule, names) + queries.get(rule.rpartition("/")[2], ""))
        violations += violations_of(page)
    polled = customer.endpoint(None, kind="poll")["id"]
    for path in ("new?kind=kafka", polled, f"{polled}/consume"):
        page.goto(f"{stack.url}/portal/{customer.id}/endpoints/{path}")
        violations += violations_of(page)
    assert violations == []
