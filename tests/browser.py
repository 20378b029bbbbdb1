"""A real browser, which may load nothing but the page."""

from contextlib import contextmanager
from pathlib import Path

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def opened(browser, path="audit-report/report.html", **options):
    """Fails on any console error, and on any request but the one for the page."""
    page, trouble, address = browser.new_page(**options), [], Path(path).absolute().as_uri()
    page.on("console", lambda entry: trouble.append(entry.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert trouble == []


def figure(page, name):
    return int(page.inner_text(f"#{name}").split()[0].replace(",", ""))
