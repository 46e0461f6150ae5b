"""A headless Chromium that opens report pages from local files."""

import json
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

# Calls back once the page has been laid out and its canvases drawn.
AFTER_PAINT = "requestAnimationFrame(() => setTimeout(arguments[0]))"


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.add_argument("--headless")
        options.add_argument("--hide-scrollbars")
        options.add_argument("--no-sandbox")  # Containers lack what it needs.
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)

    def open(self, path, width=1400, height=2400, theme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": theme}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.get(path.as_uri())
        self.wait_for_paint()

    def wait_for_paint(self):
        self.execute_async_script(AFTER_PAINT)

    def take_console_messages(self):
        return [entry["message"] for entry in self.get_log("browser")]

    def take_requests(self):
        """The addresses asked for since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.get_log("performance")]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]
