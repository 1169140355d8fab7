"""The pages' downloads are the API's."""

from dispatcher.web.api.exports import MOST_AT_ONCE, as_csv, as_json_lines, download

__all__ = ["MOST_AT_ONCE", "as_csv", "as_json_lines", "download"]
