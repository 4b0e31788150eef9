"""The views in headless Chromium."""

import io
import shutil

import numpy as np
import pytest

import symtrace as st
from examples.cavity_flow import cavity_flow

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


@pytest.fixture(scope="module")
def flow():
    return st.trace(cavity_flow, 9, 50, 0.001, 0.1, 40)._repr_html_()


def width_of(element):
    return element.bounding_box()["width"]


def fits(element):
    return element.evaluate("element => element.scrollWidth <= element.clientWidth")


def test_a_wide_drawing_fits_its_pane_and_can_be_zoomed_and_dragged(flow, show):
    page = show(flow, viewport={"width": 560, "height": 700})
    canvas = page.locator(".st-whole .st-canvas")
    svg = canvas.locator("svg")
    fitted = width_of(svg)
    assert fits(canvas) and int(svg.get_attribute("width")) > fitted
    assert canvas.bounding_box()["height"] < 700  # so its scrollbars are in view with it
    for _ in range(3):
        page.get_by_label("Zoom in").click()
    assert width_of(svg) > 2 * fitted and not fits(canvas)
    canvas.hover()
    left, box = canvas.evaluate("canvas => canvas.scrollLeft"), canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 - 80, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    assert canvas.evaluate("canvas => canvas.scrollLeft") > left + 50 and canvas.is_visible()
    page.get_by_role("button", name="Fit").click()
    assert width_of(svg) == fitted and fits(page.locator("html"))


def inner(values):
    return np.tanh(values) * 2 + 1


def outer(state):
    for _ in range(12):
        state = inner(state) - inner(state * 3)
    return state


def only_calls(x):
    return outer(x)


def layers(x):
    return outer(only_calls(x + 1) * 2)


def test_a_folded_box_opens_in_place_and_closes_again(show):
    page = show(st.trace(layers, np.ones(3))._repr_html_())
    visible = page.locator(".st-canvas:visible")
    visible.locator("[data-opens]", has_text="outer").last.click()
    assert visible.count() == 1 and visible.locator("[data-kind=input]", has_text="state").is_visible()
    visible.locator("[data-opens]", has_text="inner").first.focus()
    page.keyboard.press("Enter")
    assert visible.locator("[data-kind=input]", has_text="values").is_visible()
    for _ in range(2):
        page.get_by_role("button", name="Back").click()
    assert page.locator(".st-whole svg").is_visible() and visible.count() == 1
    assert not page.get_by_role("button", name="Back").is_visible()


def test_a_line_that_calls_a_helper_lights_the_helpers_lines_and_nodes(show):
    page = show(st.trace(lambda x: only_calls(x) + 1, np.ones(3))._repr_html_())
    page.locator(".st-line", has_text="return outer(x)").hover()
    assert "np.tanh(values)" in lit(page, ".st-line") and "tanh" in lit(page, ".st-node")
    assert "result" not in lit(page, ".st-node")


def logged(x, log):
    y = np.sin(x) * 2 + x
    log.write("half way")
    return np.sort(y * y + 1)


@pytest.mark.parametrize("width", [360, 700])
def test_no_view_is_cut_off_in_a_narrow_pane(graph, flow, show, width):
    fast = st.jit(logged)
    for _ in range(3):
        profile = fast.profile(np.ones(1_000_000), io.StringIO())
    views = (view._repr_html_() for view in (graph.cost(), fast, fast.explain(), profile))
    page = show(flow + "".join(views), viewport={"width": width, "height": 900})
    page.evaluate("for (const part of document.querySelectorAll('details.st-section')) part.open = true")
    assert page.get_by_text("Bytes moved", exact=True).count() == 2
    for part in page.locator(".st-source, .st-section, table").all():
        assert fits(part), part.inner_text()[:80]


def test_a_profile_has_a_bar_for_each_share_beside_its_line(show):
    profile = st.jit(lambda x: np.sort(np.sin(x) * 2 + x)).profile(np.arange(1e6))
    page = show(profile._repr_html_())
    bar = page.locator(".st-shares .st-stack")
    for runner, name in (("kernel", "kernel"), ("library call", "library")):
        share = sum(row.share for row in profile.by_line if row.ran_by == runner)
        assert width_of(bar.locator(f".st-by-{name}")) / width_of(bar) == pytest.approx(share, abs=0.02)
    row = page.locator(".st-timed", has_text="np.sort(np.sin")
    assert row.locator(".st-time").is_visible() and row.locator(".st-chip").first.is_visible()
    assert page.get_by_text("Guards and call overhead", exact=True).is_visible()
