"""What is wrong with a page in a browser: broken words, clipped text and small figures."""

from contextlib import contextmanager

_DOTS_PER_INCH = 200
# Resolves once the page has been laid out and has marked what scrolls.
_OPEN_EVERYTHING = """
document.querySelectorAll("details").forEach(node => node.open = true);
requestAnimationFrame(() => requestAnimationFrame(arguments[0]));
"""
# Only a string of more than 24 characters, such as a run's name, may break anywhere.
_BROKEN = r"""
const broken = [], range = document.createRange();
const lines = () => new Set([...range.getClientRects()].map(box => Math.round(box.top))).size;
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (texts.nextNode()) {
  const node = texts.currentNode;
  range.selectNodeContents(node);
  if (lines() < 2) continue;
  for (const string of node.data.matchAll(/(?<!\S)\S{1,24}(?!\S)/g)) {
    for (const word of string[0].matchAll(/\w+(?:\.\d+)?%?/g)) {
      range.setStart(node, string.index + word.index);
      range.setEnd(node, string.index + word.index + word[0].length);
      if (lines() > 1) broken.push(word[0]);
    }
  }
}
return broken;
"""
_CLIPPED = """
return [...document.querySelectorAll("html, h1, h3, p, li, dl, pre, figure, form, th, td")]
  .filter(node => node.scrollWidth > node.clientWidth + 1)
  .map(node => node.textContent.slice(0, 80));
"""
_SCROLLING = """
return [...document.querySelectorAll(".frame")]
  .filter(frame => frame.scrollWidth > frame.clientWidth + 1)
  .map(frame => [
    (frame.textContent || frame.firstChild.alt).slice(0, 80),
    frame.previousElementSibling?.matches(".cue") && frame.previousElementSibling.offsetHeight > 0,
  ]);
"""
_FIGURES = """
return [...document.querySelectorAll("figure")].map(figure => {
  const image = figure.querySelector("img"), enlarge = figure.querySelector(".enlarge");
  const shown = image.width;
  enlarge.click();
  const enlarged = image.width;
  enlarge.click();
  const inches = image.naturalWidth / arguments[0];
  return [figure.querySelector("figcaption a").download, shown, enlarged, inches];
});
"""


@contextmanager
def opened(browser, page, width):
    screen = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        browser.get(page.resolve().as_uri())
        browser.execute_async_script(_OPEN_EVERYTHING)
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def broken_words(browser):
    return browser.execute_script(_BROKEN)


def clipped(browser):
    return browser.execute_script(_CLIPPED)


def scrolling(browser):
    """Each table or figure that is wider than the page, and whether the page says so."""
    return browser.execute_script(_SCROLLING)


def figure_widths(browser):
    """Each figure's PDF, its pixels as shown and when enlarged, and its own inches."""
    return browser.execute_script(_FIGURES, _DOTS_PER_INCH)
