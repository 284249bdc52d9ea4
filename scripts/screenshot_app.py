"""Redraw the README's picture from a running app: `python scripts/screenshot_app.py ADDRESS`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "app.png"

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 850})
    page.goto(sys.argv[1])
    page.wait_for_function("localStorage.getItem('czsl-visitor')")
    expect(page.locator("#answer h2")).to_be_visible()
    page.wait_for_load_state("load")
    page.screenshot(path=PICTURE, animations="disabled")
