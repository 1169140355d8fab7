"""Reads a page as a browser does: its forms with their values, its links, and its alerts."""

import html
import re
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit


class Form(NamedTuple):
    """`values` is what a browser would send untouched. `fields` has the attributes of every control."""

    method: str
    action: str
    values: dict[str, str]
    fields: dict[str, dict[str, str]]


def is_typed(control):
    return control["type"] not in ("hidden", "link", "select", "button", "submit", "checkbox", "radio")


def alerts_in(text):
    """With backticks around code, as the messages themselves have it."""
    found = re.findall(r'<(\w+)[^<>]* role="alert"[^>]*>(.*?)</\1>', text, re.DOTALL)
    bare = (re.sub(r"<[^>]*>", "", re.sub("</?code>", "`", inside)) for _, inside in found)
    return [" ".join(html.unescape(each).split()) for each in bare]


class Page(HTMLParser):
    def __init__(self, url, text):
        super().__init__()
        self.url, self.forms, self.links = url, [], []
        self._form = self._control = None
        self.feed(text)

    def link_forms(self):
        """A link's query is as easy to edit as a form."""
        for link in map(urlsplit, self.links):
            if values := dict(parse_qsl(link.query)):
                yield Form("GET", link.path, values, {name: {"type": "link"} for name in values})

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        if tag == "a" and given.get("href", "").startswith(("/portal/", "/staff/", "?")):
            self.links.append(urljoin(self.url, given["href"]).partition("#")[0])
        elif tag == "form":
            action = urljoin(self.url, given.get("action", "")).partition("#")[0]
            method = given.get("method", "get").upper()
            self._form = Form(method, action if method == "POST" else urlsplit(action).path, {}, {})
            self.forms.append(self._form)
        elif tag == "option" and self._control:
            if "selected" in given or self._control not in self._form.values:
                self._form.values[self._control] = given.get("value", "")
        elif tag in ("input", "select", "textarea", "button") and self._form and "name" in given:
            self._add(tag, given)

    def _add(self, tag, given):
        name, is_choice = given["name"], given.get("type") in ("checkbox", "radio")
        self._form.fields[name] = {"type": "text" if tag in ("input", "textarea") else tag} | given
        if tag == "input" and (not is_choice or "checked" in given):
            self._form.values[name] = given.get("value", "on" if is_choice else "")
        self._control = name if tag in ("select", "textarea") else None

    def handle_data(self, data):
        if self._control and self.lasttag == "textarea":
            self._form.values[self._control] = data

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._control = None
        if tag == "form":
            self._form = None
