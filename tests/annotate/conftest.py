import shutil

import pytest

from tests.annotate.doubles import use_colour_features


@pytest.fixture
def colour_features(monkeypatch):
    """Builds use features that need no model. Gives the list of the phrases of the pictures described."""
    return use_colour_features(monkeypatch.setattr)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        # No name resolves, so the browser's own background requests go nowhere.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=chromium, args=[rules])
