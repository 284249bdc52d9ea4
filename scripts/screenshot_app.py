"""Redraw the README's picture from a running app.

    python scripts/screenshot_app.py ADDRESS [EXAMPLE]

EXAMPLE is the title of an example photo. Its objects are found, and the first is compared.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "app.png"
address, example, *_ = *sys.argv[1:], "temple"

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 850})
    page.set_default_timeout(300_000)
    page.goto(address)
    page.wait_for_selector("#answer[aria-busy=false] h2")
    page.get_by_title(example, exact=True).click()
    page.get_by_label("Find objects").check()
    page.locator("#things button").first.click()
    page.get_by_role("tab", name="Compare").click()
    page.wait_for_selector("#comparison[aria-busy=false] h2")
    page.mouse.move(0, 0)
    page.screenshot(path=PICTURE, animations="disabled")
