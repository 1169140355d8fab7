"""The egress guard. Address classes are checked with no socket; the rest uses a listener of our own."""

import socket
import socketserver
import threading
from ipaddress import ip_address, ip_network

import pytest

from dispatcher.destinations.egress import Blocked, permitted, special_kind
from tests.support.processes import free_port
from tests.support.waiting import wait_for

KINDS = {
    None: "1.1.1.1 100.63.255.255 100.128.0.0 172.32.0.1 2606:4700::1 ::ffff:1.1.1.1"
    " 64:ff9b::101:101 2002:101:101::",
    "loopback": "127.0.0.1 127.255.255.254 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
    "private": "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd00::1"
    " fec0::1 ::ffff:10.0.0.1 2002:a00:1::",
    "link-local": "169.254.0.7 fe80::1 64:ff9b::a9fe:7",
    "multicast": "224.0.0.1 239.255.255.250 ff02::1 ff0e::1",
    "documentation": "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 3fff::1",
    "reserved": "0.0.0.0 0.1.2.3 192.0.0.9 198.18.0.1 240.0.0.1 255.255.255.255"
    " :: ::7f00:1 2001::1 64:ff9b:1::1 100::1",
}


@pytest.mark.parametrize("kind", KINDS)
def test_address_classes(kind):
    assert {each: special_kind(ip_address(each)) for each in KINDS[kind].split()} == dict.fromkeys(
        KINDS[kind].split(), kind
    )


def test_every_address_is_checked_and_only_allowed_networks_are_exempt():
    loopback = (ip_network("127.0.0.0/8"),)
    assert permitted("https", ("1.1.1.1",), (), False) == ("1.1.1.1",)
    assert permitted("http", ("1.1.1.1",), (), True) == ("1.1.1.1",)
    assert permitted("http", ("::1", "127.0.0.1", "10.0.0.1", "1.1.1.1"), loopback, False) == ["127.0.0.1"]
    with pytest.raises(Blocked, match="private"):
        permitted("https", ("1.1.1.1", "10.0.0.1"), loopback, True)
    with pytest.raises(Blocked, match="https"):
        permitted("http", ("1.1.1.1",), loopback, False)


def test_by_default_loopback_is_refused_at_registration_and_at_connection(start_stack):
    stack = start_stack(DISPATCHER_ALLOWED_NETWORKS="")
    customer = stack.customer()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        for host in (
            "127.0.0.1",
            "localhost",
            "2130706433",
            "0x7f.1",
            "[::ffff:127.0.0.1]",
            "a.loopback.test",
        ):
            body = {"customer": customer.id, "url": f"https://{host}:{port}/"}
            assert stack.api.post("/v1/endpoints", body, expect=422)["code"] == "blocked_address"

        endpoint = customer.endpoint(f"https://rebinding.test:{port}/")
        stack.api.patch(f"/v1/endpoints/{endpoint['id']}", {"url": f"https://127.0.0.1:{port}/"}, expect=422)
        stack.set_hosts({"rebinding.test": ["127.0.0.1"]})
        delivery = customer.delivery(customer.emit(), status="failed", cause="blocked_address")
        assert "loopback" in delivery["last_error"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


class Proxy(socketserver.ThreadingTCPServer):
    """Tunnels to loopback, and keeps each CONNECT request."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), None)
        self.heads = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, _address):
        self.heads.append(head := client.recv(4096).decode())
        if len(self.heads) < 3:
            return  # As a load balancer in front of a dead proxy does.
        with socket.create_connection(("127.0.0.1", int(head.split()[1].split(":")[1]))) as server:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            threading.Thread(target=self.pump, args=[server, client], daemon=True).start()
            self.pump(client, server)

    def pump(self, source, target):
        while chunk := source.recv(65536):
            target.sendall(chunk)


@pytest.mark.slow
def test_the_proxy_gets_the_checked_address_and_its_outage_uses_no_attempt(start_stack, sink):
    port = free_port()
    stack = start_stack(DISPATCHER_EGRESS_PROXY=f"http://ann:pw@127.0.0.1:{port}")
    customer, hook = stack.customer(), sink.hook(host="app.loopback.test")
    customer.endpoint(hook)
    event = customer.emit()
    wait_for(lambda: len(stack.logged("delivery_postponed")) > 5)
    with Proxy(port) as proxy:
        assert customer.delivery(event, status="succeeded")["attempt_count"] == 1
        proxy.shutdown()
    assert proxy.heads[0].startswith(f"CONNECT 127.0.0.1:{sink.server_port} ")
    assert "Proxy-Authorization: Basic YW5uOnB3" in proxy.heads[0]
    assert hook.requests[0].headers["host"] == f"app.loopback.test:{sink.server_port}"


class Denying(Proxy):
    answer = b"407 Proxy Authentication Required\r\nProxy-Authenticate: Basic"

    def finish_request(self, client, _address):
        client.recv(4096)
        client.sendall(b"HTTP/1.1 %s\r\n\r\n" % self.answer)


@pytest.mark.slow
def test_a_proxys_denial_fails_the_attempt_and_its_challenge_does_not(start_stack, sink):
    port = free_port()
    with Denying(port) as proxy:
        stack = start_stack(DISPATCHER_EGRESS_PROXY=f"http://127.0.0.1:{port}")
        customer = stack.customer()
        customer.endpoint(sink.hook())
        event = customer.emit()
        wait_for(lambda: stack.logged("delivery_postponed"))
        assert customer.delivery(event)["attempt_count"] == 0
        proxy.answer = b"407 Rejected\r\nX-Smokescreen-Error: not on the list."
        delivery = customer.delivery(event, status="failed", cause="proxy_denied")
        proxy.shutdown()
    assert delivery["last_error"] == "The egress proxy denied the connection to 127.0.0.1: not on the list."
