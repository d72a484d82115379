import sys
from pathlib import Path

import pytest

from hangscope._report.html import write_html

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from browser import Browser

    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(document, **options):
        write_html(document, path := tmp_path / "page.html")
        browser.open(path, **options)
        assert not browser.seen("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")
        assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")

    return show
