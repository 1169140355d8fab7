from dispatcher.contract.administration import AlertEmails
from dispatcher.contract.inputs import CustomerChange, PageQuery
from dispatcher.engine import customers
from dispatcher.engine.access import Actor
from dispatcher.operations.customers import customer_settings, erasures
from dispatcher.views import Customer, Page
from dispatcher.web.api.routes import route
from dispatcher.web.context import services


@route("GET", "/v1/customers")
def list_customers(actor: Actor, query: PageQuery) -> Page[Customer]:
    """List customers."""
    return customers.list_customers(services(), actor, query)


@route("GET", "/v1/customers/<customer_id>")
def get_customer(actor: Actor, customer_id: str) -> Customer:
    """Get a customer."""
    return customers.get(services(), actor, customer_id)


@route("PUT", "/v1/customers/<customer_id>")
def put_customer(actor: Actor, customer_id: str, body: CustomerChange) -> Customer:
    """Name a customer, creating it if need be."""
    return customers.put(services(), actor, customer_id, body)


@route("DELETE", "/v1/customers/<customer_id>", status=204)
def delete_customer(actor: Actor, customer_id: str) -> None:
    """Erase a customer and everything of theirs. It is all out of sight at once, and no longer sent."""
    erasures.erase_customer(services(), actor, customer_id)


@route("PUT", "/v1/customers/<customer_id>/alert-emails")
def put_alert_emails(actor: Actor, customer_id: str, body: AlertEmails) -> Customer:
    """Say who is told when a customer's endpoint breaks. Their own key may do this too."""
    return customer_settings.set_alert_emails(services(), actor, customer_id, body)
