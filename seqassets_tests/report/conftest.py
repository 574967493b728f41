import pytest

from seqassets_tests.defs.site import new_page, open_chromium


@pytest.fixture
def page():
    with open_chromium() as browser, new_page(browser) as page:
        yield page


@pytest.fixture
def look(lab, page):
    """Opens the project's report from its file, and gives a function that finds by `id`."""
    page.unroute_all()

    def look(*selection):
        page.goto(lab.project.report(*selection).write(lab.folder / "report.html").as_uri())
        return lambda name: page.locator(f'[id="{name}"]')

    return look
