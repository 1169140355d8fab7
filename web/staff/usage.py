"""The console's page of usage: the customer's page again, across customers."""

from dispatcher.web.pages import usage
from dispatcher.web.staff.console import blueprint

blueprint.add_url_rule("/usage", view_func=usage.usage)
blueprint.add_url_rule("/usage.csv", view_func=usage.export_usage)
