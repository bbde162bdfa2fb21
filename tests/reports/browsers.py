"""Chromium and Firefox behind the same few calls. Playwright cannot drive Debian's Firefox, so Marionette does."""

import base64


class Chromium:
    def __init__(self, page):
        self._page = page
        self.open, self.reload, self.back = page.goto, page.reload, page.go_back
        self.evaluate, self.pdf = page.evaluate, page.pdf

    def resize(self, width):
        self._page.set_viewport_size({"width": width, "height": 800})

    def type(self, selector, text):
        self._page.locator(selector).press_sequentially(text)

    def choose(self, selector, value):
        self._page.select_option(selector, value)


class Firefox:
    def __init__(self, marionette):
        self._marionette = marionette
        self.open, self.reload, self.back = marionette.navigate, marionette.refresh, marionette.go_back

    def evaluate(self, expression):
        return self._marionette.execute_script(f"return {expression}")

    def pdf(self):
        return base64.b64decode(self._marionette._send_message("WebDriver:Print", {}, key="value"))

    def resize(self, width):
        """A window is never narrower than 500 pixels, so the page is zoomed into one of twice the width."""
        self._marionette.set_window_rect(width=2 * width, height=1200)
        with self._marionette.using_context("chrome"):
            self._marionette.execute_script("window.gBrowser.selectedBrowser.fullZoom = 2")

    def type(self, selector, text):
        self._marionette.find_element("css selector", selector).send_keys(text)

    def choose(self, selector, value):
        self._marionette.find_element("css selector", f"{selector} option[value='{value}']").click()
