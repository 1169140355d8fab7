"""Serves the script that keeps a page current, beside a site's own static files."""

from pathlib import Path

import flask


def install(site: flask.Flask | flask.Blueprint) -> None:
    folder = Path(__file__).with_name("static")
    site.add_url_rule("/static/live.js", "live", lambda: flask.send_from_directory(folder, "live.js"))
