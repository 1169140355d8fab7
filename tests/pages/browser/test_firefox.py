"""The portal in a stock Firefox with its default cookie protection, framed by another site over HTTPS."""

import os
import socket

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.pages.browser.proxy import stack_behind_https
from tests.pages.visitors import portal_link
from tests.support.processes import ROOT

pytestmark = pytest.mark.firefox

_PROGRAMS = ROOT / ".tools/firefox/bin"
_OFFLINE = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # No DNS over HTTPS.
    "toolkit.telemetry.enabled": False,
    # Whatever is left goes to a proxy that refuses it. Firefox never sends loopback traffic to a proxy.
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
}
_IS_IN_SIGHT = """return new Promise(resolve => new IntersectionObserver(
    ([seen]) => resolve(seen.intersectionRatio > 0.9)).observe(document.querySelector(arguments[0])))"""


@pytest.fixture(scope="module")
def stack(product_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("firefox")
    with stack_behind_https(f"sqlite:///{folder}/test.db", folder, product_url) as running:
        yield running


@pytest.fixture
def firefox(tmp_path):
    options = webdriver.FirefoxOptions()
    options.binary_location = str(_PROGRAMS / "firefox")
    options.accept_insecure_certs = True
    options.add_argument("--headless")
    # The zone differs from UTC, so that the portal's script must store a cookie too.
    variables = {"TZ": "Asia/Tokyo", "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    service = webdriver.FirefoxService(str(_PROGRAMS / "geckodriver"), env=os.environ | variables)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name, value in (_OFFLINE | {"network.proxy.socks_port": refusing.getsockname()[1]}).items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, service) as driver:
            yield driver


def until(firefox, condition):
    return WebDriverWait(firefox, 40, 0.05, [StaleElementReferenceException]).until(lambda _: condition())


def see(firefox, text):
    """Also waits for the page's script."""
    script = "return document.readyState === 'complete' && document.body.innerText.includes(arguments[0])"
    until(firefox, lambda: firefox.execute_script(script, text))


def click(firefox, text):
    path = f"//*[self::a or self::button or self::label][normalize-space() = '{text}']"
    until(firefox, lambda: firefox.find_element(By.XPATH, path).click() or True)


def open_framed(firefox, stack, link):
    firefox.get(f"{stack.product_url}/?{link}")
    firefox.execute_script(
        "document.body.append(Object.assign(document.createElement('script'), {src: arguments[0]}))",
        f"{stack.url}/static/embed.js",
    )
    firefox.switch_to.frame(0)
    see(firefox, "Times are in Asia/Tokyo")


def test_a_customer_adds_an_endpoint_and_resends_in_the_frame(firefox, stack, customer, sink):
    hook, back = sink.hook(404), f"{stack.product_url}/webhooks?about:blank"
    open_framed(firefox, stack, portal_link(customer, theme="dark", return_url=back))
    assert firefox.execute_script("return document.hasStorageAccess()") is False  # The protection is on.
    click(firefox, "Add an endpoint")
    until(firefox, lambda: firefox.find_element(By.NAME, "url")).send_keys(hook.url)
    click(firefox, "Add endpoint")
    see(firefox, "Endpoint added")
    customer.emit_many(30)
    customer.settle()
    hook.answer(200)

    click(firefox, "Deliveries")
    see(firefox, "Select all on this page")
    assert firefox.find_element(By.TAG_NAME, "html").value_of_css_property("color-scheme") == "dark"
    fits = "return innerHeight === Math.ceil(document.documentElement.getBoundingClientRect().height)"
    until(firefox, lambda: firefox.execute_script(fits))
    log = firefox.execute_script("return location.href")
    click(firefox, "Select all on this page")
    until(firefox, lambda: firefox.execute_script(_IS_IN_SIGHT, ".bulk"))
    click(firefox, "Resend selected")
    click(firefox, "Resend 30 deliveries")
    until(firefox, lambda: len(hook.requests) == 60)

    firefox.switch_to.new_window("tab")
    firefox.get(log)
    see(firefox, "Open the portal again")
    click(firefox, "Open your webhooks again")
    until(firefox, lambda: firefox.current_url == back)
