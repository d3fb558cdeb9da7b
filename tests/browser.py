"""Pages in a real browser, and what can be measured on them."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"
# For each piece of text: its colour, and that of the bar under it or else of the page.
COLOURS = """() => {
  const paper = getComputedStyle(document.documentElement).backgroundColor, pairs = [];
  for (const element of document.body.querySelectorAll("*:not(title)")) {
    if (![...element.childNodes].some(n => n.nodeType == 3 && n.data.trim())) continue;
    const style = getComputedStyle(element), box = element.getBoundingClientRect();
    const middle = box.left + box.width / 2;
    const onTrack = element.matches(".track text");
    const bars = onTrack ? element.parentNode.querySelectorAll(".compute") : [];
    const bar = [...bars].findLast(each => {
      const other = each.getBoundingClientRect();
      return other.left <= middle && middle <= other.right;
    });
    const ink = element instanceof SVGElement ? style.fill : style.color;
    pairs.push([ink, bar ? getComputedStyle(bar).fill : paper]);
  }
  return pairs;
}"""


def luminance(colour):
    """As WCAG 2 defines it, of `rgb(r, g, b)`."""
    channels = [float(part) / 255 for part in colour.strip("rgb()").split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(first, second):
    darker, lighter = sorted(map(luminance, (first, second)))
    return (lighter + 0.05) / (darker + 0.05)


def boxes(page, selector):
    return page.locator(selector).evaluate_all(BOXES)


def words(locator):
    return " ".join(locator.inner_text().split())


@contextmanager
def browsing():
    """Opens a file, and fails if the page asks for anything else."""
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)

        def opened(path, width=1100, scheme="light"):
            page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
            requests = []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.resolve().as_uri())
            assert requests == [path.resolve().as_uri()]
            return page

        yield opened
        browser.close()
