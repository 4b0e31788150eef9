"""The views in headless Chromium."""

import shutil

import numpy as np
import pytest

import symtrace as st

playwright = pytest.importorskip("playwright.sync_api")
pytest.importorskip("pygraphviz")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")


def scores(q, k, temperature):
    s = q @ k.T / temperature
    return s[-128:] if len(q) > 128 else s


@pytest.fixture(scope="module")
def graph():
    return st.trace(scores, np.ones((8, 64)), np.ones((10, 64)), 0.7)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def show(browser):
    """Opens a page, which must make no request and raise no error."""
    pages, incidents = [], []

    def show(body, attributes="", **options):
        pages.append(page := browser.new_page(**options))
        page.on("request", incidents.append)
        page.on("pageerror", incidents.append)
        page.set_content(f"<!doctype html><body {attributes}>{body}</body>")
        return page

    yield show
    for page in pages:
        page.close()
    assert incidents == []


def lit(view, selector):
    return " ".join(view.locator(f"{selector}.st-lit").all_text_contents())


def test_pointing_at_a_guard_lights_its_line_and_nodes_in_that_view_alone(graph, show):
    page = show(graph._repr_html_() * 2)
    first, second = page.locator(".symtrace").all()
    second.locator(".st-guard", has_text="q.shape[1] == k.shape[1]").hover()
    assert "q @ k.T" in lit(second, ".st-line") and "return" not in lit(second, ".st-line")
    assert "matmul" in lit(second, ".st-node") and "<= 128" not in lit(second, ".st-node")
    assert first.locator(".st-lit").count() == 0
    page.mouse.move(0, 0)
    assert page.locator(".st-lit").count() == 0


def test_the_keyboard_does_the_same(graph, show):
    page = show(graph._repr_html_())
    page.locator("summary", has_text="Guards").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    assert "return s[-128:]" in lit(page, ".st-line")
    assert "<= 128" in lit(page, ".st-node")


def test_it_reads_and_unfolds_without_javascript(graph, show):
    page = show(graph._repr_html_(), java_script_enabled=False)
    routine = page.locator(".st-guard", has_text="type(temperature) is float")
    assert page.get_by_text("0 to 128").is_visible() and page.locator("svg").is_visible()
    assert not routine.is_visible()
    page.get_by_text("routine guards").click()
    assert routine.is_visible()


@pytest.mark.parametrize(
    ("system", "host", "is_dark"),
    [
        ("light", "", False),
        ("dark", "", True),
        ("dark", 'data-jp-theme-light="true"', False),
        ("light", 'data-jp-theme-light="false"', True),
        ("dark", 'class="vscode-light"', False),
        ("light", 'class="vscode-dark"', True),
        ("dark", 'class="vscode-high-contrast vscode-high-contrast-light"', False),
    ],
)
def test_it_follows_the_hosts_theme_before_the_systems(graph, show, system, host, is_dark):
    view = show(graph.guards._repr_html_(), host, color_scheme=system).locator(".symtrace")
    red = "(view, name) => +getComputedStyle(view)[name].match(/\\d+/)[0]"
    paper, ink = view.evaluate(red, "backgroundColor"), view.evaluate(red, "color")
    assert (ink - paper if is_dark else paper - ink) > 150


def test_it_leaves_its_host_alone_and_fits_a_phone(graph, show):
    host = '<div id="host"><table><tr><td><code>a</code></table><details class="st-section"><summary>b</div>'
    styles = """() => [...document.querySelectorAll("#host *")].map(getComputedStyle).map(
        style => [...style].map(name => style.getPropertyValue(name)).join())"""
    phone = {"viewport": {"width": 360, "height": 3000}}
    alone, beside = show(host, **phone), show(graph._repr_html_() + host, **phone)
    assert beside.evaluate(styles) == alone.evaluate(styles)
    assert beside.evaluate("document.documentElement.scrollWidth") == 360
