"""Redraw the README's picture from a running app.

    python scripts/screenshot_app.py ADDRESS [EXAMPLE]

EXAMPLE is the title of an example photo other than the first, such as "cat".
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "app.png"

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 850})
    page.goto(sys.argv[1])
    page.wait_for_selector("#answer[aria-busy=false] h2")
    for title in sys.argv[2:]:
        page.get_by_title(title, exact=True).click()
        page.wait_for_timeout(500)
        page.wait_for_selector("#answer[aria-busy=false] h2", timeout=120_000)
    page.mouse.move(0, 0)
    page.wait_for_load_state("load")
    page.screenshot(path=PICTURE, animations="disabled")
