from dispatcher.contract.environments import EnvironmentChange
from dispatcher.engine.access import Actor
from dispatcher.operations.installation import environments
from dispatcher.views import Environment, Page
from dispatcher.web.api.routes import route
from dispatcher.web.context import services


@route("GET", "/v1/environments")
def list_environments(actor: Actor) -> Page[Environment]:
    """List the environments that this key works in."""
    return Page(environments.list_environments(services(), actor), None)


@route("GET", "/v1/environments/<environment>")
def get_environment(actor: Actor, environment: str) -> Environment:
    """Get an environment."""
    return environments.get(services(), actor, environment)


@route("PUT", "/v1/environments/<environment>", permission="administer")
def put_environment(actor: Actor, environment: str, body: EnvironmentChange) -> Environment:
    """Add an environment, or replace its settings. It needs an admin key for `*`."""
    return environments.put(services(), actor, environment, body)


@route("DELETE", "/v1/environments/<environment>", status=204, permission="administer")
def delete_environment(actor: Actor, environment: str) -> None:
    """Erase an environment with all of its customers, events, keys and usage. `live` cannot be deleted."""
    environments.delete(services(), actor, environment)
