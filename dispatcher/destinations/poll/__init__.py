"""Nothing is sent: the customer fetches. operations/endpoints/polling/ serves them."""

from dispatcher.destinations.interface import Kind

KIND = Kind("Polling", "Your program fetches events from our API, so it needs no public address.")
