"""What a visitor does to the page, for the tests that drive a browser."""

import re


def wait_until_ready(page):
    """The first answer is in the page from the start, and is marked once a reply confirms it."""
    page.wait_for_selector("#answer[aria-busy=false]", state="attached")


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def enter(page, label, text):
    box = page.get_by_label(re.compile(rf"^\s*{label}"))
    box.fill(text)
    box.press("Enter")


def use_words(page, vocabulary):
    page.get_by_role("radio", name=vocabulary, exact=True).check()


def send_photo(page, path):
    page.locator("#photo input[type=file]").set_input_files(path)


def send(page, button, files):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(files)


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_text(button, exact=True).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path
