"""Reports in a real headless Chromium, which must neither complain nor ask for any other file."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# Where on the page a chart draws the data's point (x, y). A grid counts its rows from the top.
_PLACE = """async (element, [x, y]) => {
  if (element.chart.onScreen) return ["x", "y"].map((key) => element.chart.onScreen(x, y)[key]);
  await element.chart.queue;
  const view = element.chart.view;
  const box = element.querySelector("svg, canvas").getBoundingClientRect();
  const along = (name, at) => view.scale(name)(at);
  const [left, top] = view.origin(), padding = view.padding();
  return [box.x + left + padding.left + along("x", x), box.y + top + padding.top + along("y", y)];
}"""


@contextmanager
def opened(path, absent=None, **context):
    """`absent` names a file beside the page that it may ask for in vain."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not program:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        page = browser.new_page(**{"viewport": {"width": 1366, "height": 800}, **context})
        page.set_default_timeout(30_000)
        faults, url = [], path.resolve().as_uri()
        beside = path.resolve().with_name("report-text.js").as_uri()
        page.on(
            "console",
            lambda said: (absent and said.location["url"] == beside) or faults.append(said.text),
        )
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda asked: asked.url in (url, beside) or faults.append(asked.url))
        page.goto(url)
        yield page
        assert not faults, faults


def view(page, kind, within="body"):
    """The first view of a kind, once it has been scrolled to and drawn."""
    figure = page.locator(f'{within} .view[data-kind="{kind}"]').first
    figure.scroll_into_view_if_needed()
    figure.locator(".chart :is(svg, canvas)").first.wait_for()
    return figure


def place(figure, x, y):
    chart = figure.locator(".chart").first
    chart.scroll_into_view_if_needed()
    return chart.evaluate(_PLACE, [float(x), float(y)])


def point_at(figure, x, y, click=False):
    (figure.page.mouse.click if click else figure.page.mouse.move)(*place(figure, x, y))


def tooltip(page):
    tip = page.locator(".tip:visible")
    tip.wait_for()
    return tip.inner_text()


def drawn(chart, name):
    """One field of every row of data that a chart has drawn as its first layer."""
    return chart.evaluate(
        """async (element, name) => {
          await element.chart.queue;
          const within = (item) => item.role === "mark" && item.marktype !== "group"
            ? [item] : (item.items ?? []).flatMap(within);
          const marks = within(element.chart.view.scenegraph().root);
          return marks.filter((mark) => mark.name === marks[0].name)
            .flatMap((mark) => mark.items.map((item) => item.datum[name]));
        }""",
        name,
    )


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")
