"""Drives headless Chromium through the few WebDriver calls that the tests need."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pytest
from harness import request, wait_for

FLAGS = [
    "--headless",
    "--no-sandbox",  # Without this flag, Chromium refuses to start as root.
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Chromium(ExitStack):
    def __init__(self, folder):
        super().__init__()
        if not shutil.which("chromedriver"):
            pytest.skip("there is no chromedriver")
        with (log := folder / "chromedriver.log").open("w") as output:
            driver = subprocess.Popen(
                ["chromedriver", "--port=0"], stdout=output, start_new_session=True
            )
        self.enter_context(driver)
        self.callback(os.killpg, driver.pid, signal.SIGKILL)
        port = wait_for(lambda: re.search(r"successfully on port (\d+)", log.read_text()))[1]
        self._url = f"http://127.0.0.1:{port}/session"
        options = {
            "goog:chromeOptions": {"args": [*FLAGS, f"--user-data-dir={folder / 'profile'}"]},
            "goog:loggingPrefs": {"browser": "WARNING"},
        }
        self._url += "/" + self._call("", capabilities={"alwaysMatch": options})["sessionId"]

    def _call(self, path, **arguments):
        status, body = request(self._url + path, "POST", json.dumps(arguments))
        assert status == 200, body
        return json.loads(body)["value"]

    def devtools(self, command, **parameters):
        return self._call("/goog/cdp/execute", cmd=command, params=parameters)

    def open(self, url, width=1200, height=900):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.devtools("Emulation.setDeviceMetricsOverride", **screen)
        self._call("/url", url=url)

    def value(self, expression, *arguments):
        return self._call("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        return self.value(
            "[...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def wait_for_text(self, selector, text):
        wait_for(lambda: text in "".join(self.texts(selector)))

    def _element(self, xpath):
        return "/element/" + self._call("/element", using="xpath", value=xpath).popitem()[1]

    def press(self, section, text):
        self._call(self._element(f"//*[@id='{section}']//button[contains(., '{text}')]") + "/click")

    def type(self, field, text):
        self._call(self._element(f"//*[@id='{field}']") + "/value", text=text)

    def console_errors(self):
        """Returns script errors, failed loads, and violations of the content security policy."""
        return [entry["message"] for entry in self._call("/se/log", type="browser")]
