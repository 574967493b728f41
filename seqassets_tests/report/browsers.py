"""Chromium and Firefox behind one small face, so that a test of the report runs in both."""

import os
import shutil
import socket
from contextlib import contextmanager

import pytest

from seqassets_tests.defs.site import open_chromium

# Marionette turns off telemetry and updates itself. These stop what is left, and send anything
# that was missed to a local port where nothing listens.
_FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.prefetch-next": False,
    "network.http.speculative-parallel-limit": 0,
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
}


class Browser:
    def each(self, selector, expression):
        """The value of an expression of `e`, for each element."""
        return self.run(f"Array.from(document.querySelectorAll({selector!r}), e => {expression})")

    def texts(self, selector):
        """What a reader sees of each element that is not hidden."""
        found = self.each(selector, "e.checkVisibility() ? e.innerText ?? e.textContent : null")
        return [" ".join(text.split()) for text in found if text is not None]


class Chromium(Browser):
    def __init__(self, page):
        self._page = page

    def open(self, file, width=1400):
        self._page.set_viewport_size({"width": width, "height": 800})
        self._page.goto(file.as_uri())

    def run(self, expression):
        return self._page.evaluate(expression)

    def click(self, selector):
        self._page.locator(selector).first.click()

    def type(self, selector, text):
        self._page.locator(selector).first.fill(text)

    def choose(self, selector, label):
        self._page.locator(selector).first.select_option(label=label)


class Firefox(Browser):
    def __init__(self, client):
        self._client = client

    def open(self, file, width=1400):
        # A window cannot be as narrow as a phone, and a frame can.
        frame = f'<iframe src="{file.name}" width="{width}" height="700" frameborder="0"></iframe>'
        (outer := file.with_name("frame.html")).write_text(frame)
        self._client.navigate(outer.as_uri())
        self._client.switch_to_frame(0)

    def run(self, expression):
        return self._client.execute_script(f"return {expression}")

    def click(self, selector):
        self._client.find_element("css selector", selector).click()

    def type(self, selector, text):
        field = self._client.find_element("css selector", selector)
        field.clear()
        field.send_keys(text)

    def choose(self, selector, label):
        options = self._client.find_elements("css selector", f"{selector} option")
        next(option for option in options if option.get_property("text") == label).click()


def _program(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        assert not os.environ.get("CI"), f"CI installs {names[0]}"
        pytest.skip(f"install {names[0]} for the browser test")
    return found


@contextmanager
def chromium(folder):
    with open_chromium() as browser:
        page = browser.new_page(offline=True)
        page.set_default_timeout(60_000)
        yield Chromium(page)


@contextmanager
def firefox(folder):
    from marionette_driver.marionette import Marionette

    program = _program("firefox-esr", "firefox")
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        prefs = _FIREFOX_OFFLINE | {"network.proxy.socks_port": dead_end.getsockname()[1]}
        client = Marionette(
            bin=program,
            port=port,
            headless=True,
            prefs=prefs | {"marionette.port": port},
            workspace=str(folder),
            gecko_log=str(folder / "firefox.log"),
            startup_timeout=300,
        )
        try:
            client.start_session()
            client.set_window_rect(width=1500, height=900)
            yield Firefox(client)
        finally:
            client.cleanup()
