import pytest

from seqassets_tests.defs.conftest import page  # noqa: F401


@pytest.fixture
def look(lab, page):  # noqa: F811
    """Opens the project's report from its file, and gives a function that finds by `id`."""
    page.unroute_all()

    def look(*selection):
        page.goto(lab.project.report(*selection).write(lab.folder / "report.html").as_uri())
        return lambda name: page.locator(f'[id="{name}"]')

    return look
