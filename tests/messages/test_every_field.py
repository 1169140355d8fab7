"""Gives bad values to every field of every route and form, and reads what comes back.

It finds the routes and the fields by itself, so that one added later is tested too.
"""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec
import pytest
from msgspec.inspect import type_info
from werkzeug.exceptions import HTTPException

from dispatcher.destinations.kinds import KINDS
from dispatcher.engine.access import SYSTEM
from dispatcher.operations.accounts import staff_links
from dispatcher.web.app import create_app
from tests.messages import api_fields
from tests.messages.api_fields import BAD_BODIES
from tests.messages.page_fields import Page, alerts_in, is_typed
from tests.pages.visitors import PASSWORD, failed_delivery, new_account, path_for, portal_link, words
from tests.svix.conftest import SINCE, App

NOT_PLAIN = [
    r"Expected|\bgot `|Invalid |Object (missing|contains)|malformed: |truncated|out of range|\(byte \d",
    r"`(str|int|float|bool|array|object|null|datetime)\b|\b(enum|regex|None|NUL|True|False|UNSET)\b",
    r"[<>]=|of length|\d\.0\b(?!\.)|\de[-+]\d|RFC ?3339|`\$[.\[]|\^\[|\(\?",
    r"anyOf|oneOf|not valid under|is not of type|required property|<byte string>|<class|Traceback",
    r"\b(Value|Key|Attribute|Unicode\w+|Validation)Error|codec|unacceptable character|did not find expected",
    r"is not valid\.$",  # It does not say what the field needs.
]
NOT_PLAIN_ON_A_PAGE = [
    r"\b(Tls|Oauth2|Url|Ca)\b|Not saved [a-z]",
    r"(^|work )[a-z][\w.\[\]-]*: |\w\[\d+\]",  # A field's name in the API, in place of a label.
    r"\bnull\b|\b(?!client_secret_|private_key_jwt|not_in|[a-z]+_[0-9a-f]{13})[A-Za-z]+_[a-z]+\b",
]

TYPED = ["", "-1", "0,5", "9" * 30, "ü\0 [*: a", "x: " + "x" * 60_000]
CHOSEN = ["month", "ü\0 [*"]


class Findings:
    def __init__(self, *patterns):
        self._not_plain = re.compile("|".join(patterns))
        self.tried, self.refused, self.problems = set(), set(), {}

    def read(self, field, status, messages, is_refused):
        self.tried.add(field)
        if is_refused:
            self.refused.add(field)
        if status >= 500:
            self.problems[f"{status} at {field}"] = field
        for message in filter(self._not_plain.search, messages):
            self.problems.setdefault(message[:300], field)

    def report(self):
        return "\n".join(f"{field}: {message}" for message, field in self.problems.items())


# Bad input stops before the database. Of the two, PostgreSQL would refuse more of what did not.
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backend", ["postgresql"], indirect=True)]


@pytest.fixture
def stack(start_stack):
    """Its own, since a value that is accepted changes things. Requests are served in this process."""
    return start_stack(DISPATCHER_TRANSFORMATIONS=1, DISPATCHER_DESTINATIONS=",".join(KINDS))


def svix_names(stack, sink):
    app = App(stack)
    endpoint, message = app.endpoint(sink.hook())["id"], app.send()["id"]
    [attempt] = app.once_listed(f"/attempt/msg/{message}")
    task = app.post(f"/endpoint/{endpoint}/recover", SINCE)["id"]
    operational = app.account.post("/operational-webhook/endpoint", {"url": sink.hook().url})["id"]
    names = {"app": app.id, "name": app.id, "endpoint": endpoint, "message": message}
    names |= {"attempt_id": attempt["id"], "task_id": task}
    return {
        "/api/v1/operational": {"endpoint": operational, "name": operational},
        "/api/v1/event-type": {"name": "invoice.paid"},
        "/api/v1/app/<app>/endpoint": names | {"name": endpoint},
        "/api/v1": names,
    }


def bad_requests(route, names, bad_values):
    """Each is a field's name, a path, a query and a body."""
    kind = route.body and type_info(route.body)
    path, good = path_for(route.rule, names), msgspec.json.encode(bad_values.good(kind)) if kind else None
    for name in re.findall(r"(\w+)>", route.rule):
        yield f"<{name}>", path_for(route.rule, names | {name: quote("ü\0 [*")}), {}, good
    yield "surprise", path, {"surprise": "1"}, good
    for name in api_fields.query_names(route):
        yield from ((name, path, {name: text}, good) for text in bad_values.texts(name))
    if kind:
        yield from (("", path, {}, body) for body in BAD_BODIES)
        yield from ((name, path, {}, msgspec.json.encode(body)) for name, body in bad_values.bad(kind))


def test_no_route_of_either_api_refuses_in_a_librarys_words(stack, customer, sink):
    stack.api.call("PUT", "/v1/event-types/invoice.paid", {})
    named = svix_names(stack, sink) | {"/v1": failed_delivery(customer, sink) | {"name": "invoice.paid"}}
    stack.workers[0].stop()
    app = create_app(stack.services)
    client, key = app.test_client(), {"Authorization": f"Bearer {stack.api.key}"}
    routes, bad_values, found = (
        api_fields.routes(app),
        api_fields.BadValues(sink.hook().url),
        Findings(*NOT_PLAIN),
    )

    for route in sorted(routes, key=lambda each: each.method == "DELETE"):
        names = next(names for start, names in named.items() if route.rule.startswith(start))
        for field, path, query, body in bad_requests(route, names, bad_values):
            response = client.open(path, method=route.method, query_string=query, data=body, headers=key)
            detail = response.json["detail"] if response.status_code >= 400 else ""
            message = detail if isinstance(detail, str) else detail[0]["msg"]
            is_refused = message.replace("[0]", ".0").startswith(field.replace("[0]", ".0") or "The body")
            found.read((route.method, route.rule, field), response.status_code, [message], is_refused)

    assert len(routes) > 100
    assert sum(rule.startswith("/v1") for _, rule, _ in found.refused) > 250
    assert sum(rule.startswith("/api/v1") for _, rule, _ in found.refused) > 250
    assert not found.problems, found.report()


class Browser:
    """An admin who has a portal open too."""

    def __init__(self, stack, customer):
        app = create_app(stack.services)
        self.client, self._routes = app.test_client(), app.url_map.bind("localhost")
        self.rules = [
            each
            for each in app.url_map.iter_rules()
            if each.rule.startswith(("/portal", "/staff")) and "/~<" not in each.rule
        ]
        self.client.get(portal_link(customer).removeprefix(stack.url))
        [form] = self.page("/staff/sign-in").forms
        self.send(form, form.values | {"email": new_account(stack, "admin"), "password": PASSWORD})

    def page(self, url):
        response = self.client.get(url)
        return Page(url, response.text if response.mimetype == "text/html" else "")

    def send(self, form, values):
        where = "data" if form.method == "POST" else "query_string"
        return self.client.open(form.action, method=form.method, **{where: values})

    def view(self, url, method="GET"):
        """The portal and the console share a customer's views."""
        with suppress(HTTPException):
            return self._routes.match(urlsplit(url).path, method)[0].rpartition(".")[2]

    def pages(self, urls):
        """Those, and all that they link to: once for each site, view, set of query names and kind."""
        seen = set()
        for url in urls:
            query = dict(parse_qsl(urlsplit(url).query))
            if (key := (url.split("/")[1], self.view(url), *query, query.get("kind"))) not in seen:
                seen.add(key)
                yield (page := self.page(url))
                urls += page.links


def filled_in(form, address):
    """As a person would fill it in. A URL is the field's own example, moved to the test's server."""
    values = dict(form.values)
    for name, field in form.fields.items():
        if name.endswith("url"):
            values[name] = re.sub(r"//[^/?]*", f"//{address}", field.get("placeholder") or "http://")
        elif not values.get(name) and ("required" in field or name.startswith("client_")):
            values[name] = f"{name}@example.com"
    return values


def messages_in(response):
    """A form's alerts, or else all the words of a page that only refuses."""
    if response.status_code >= 400 and 'role="alert"' not in response.text:
        return [words(response)]
    return alerts_in(response.text)


def test_no_form_refuses_in_a_librarys_or_a_programmers_words(stack, customer, sink):
    stack.api.call("PUT", "/v1/event-types/invoice.paid", {"example": {}})
    customer.emit_many(51)  # A second page, and so a link with a cursor.
    names, address = failed_delivery(customer, sink), urlsplit(sink.hook().url).netloc
    stack.workers[0].stop()
    browser, found = Browser(stack, customer), Findings(*NOT_PLAIN, *NOT_PLAIN_ON_A_PAGE)
    staff_links.invite(stack.services, SYSTEM, "new@example.com", "viewer", f"{staff_links.PREFIX}_invited")
    urls = [path_for(each.rule, names) for each in browser.rules if "GET" in each.methods]
    pages = list(browser.pages([*urls, f"/staff/sign-in/link?token={staff_links.PREFIX}_invited"]))

    for page in sorted(pages, key=lambda each: "/delete" in each.url):
        for number, form in enumerate([*page.forms, *page.link_forms()]):
            view = browser.view(form.action, form.method)
            for name, control in form.fields.items():
                # Each kind of endpoint has an example of its own for the URL, and rules of its own.
                field = (form.method, view, name, control.get("placeholder"))
                if name == "csrf_token" or field in found.tried:
                    continue
                for text in TYPED if is_typed(control) else CHOSEN:
                    response = browser.send(form, filled_in(form, address) | {name: text})
                    status = response.status_code
                    found.read(field, status, messages_in(response), status == 422)
                    if status == 303 and form.method == "POST":  # It is saved, so the form is stale.
                        fresh = browser.page(page.url).forms[number:][:1]
                        form = next((each for each in fresh if each.action == form.action), form)

    assert len(pages) > 50
    assert len(found.refused) > 80
    assert {"edit_endpoint", "authentication", "transformation", "recover", "log", "use_link"} < {
        view for _, view, _, _ in found.refused
    }
    assert not found.problems, found.report()
