"""Checks that a saved HTML page can be read in a real browser: on a phone, on a desktop and on paper."""

import io
import subprocess

import numpy as np
from PIL import Image

PHONE, DESKTOP = 390, 1280
PAPER = 700  # what a browser's default margins leave of A4
SMALLEST_TEXT_PX = 11

# Every piece of text that is too small, is outside the window or its own box, or lies on a neighbour in a chart.
UNREADABLE = """smallest => {
    const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const inCharts = [];
    for (let node; (node = walker.nextNode()); ) {
        const range = document.createRange(), element = node.parentElement, text = node.data.trim();
        range.selectNodeContents(node);
        const box = range.getBoundingClientRect();
        if (!text || !box.width) continue;
        const frame = element.closest("td, th, li, figure, .tiles div, main, body").getBoundingClientRect();
        const scale = element.getScreenCTM?.().a ?? 1;
        if (parseFloat(getComputedStyle(element).fontSize) * scale < smallest) faults.push(`small: ${text}`);
        if (box.left < Math.max(frame.left, 0) - 1 || box.right > Math.min(frame.right, innerWidth) + 1)
            faults.push(`cut off: ${text}`);
        if (element.matches("td.figure") && range.getClientRects().length > 1) faults.push(`broken: ${text}`);
        if (element.closest("svg")) inCharts.push([text, box]);
    }
    inCharts.forEach(([text, a], at) => {
        for (const [other, b] of inCharts.slice(at + 1))
            if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
                faults.push(`overlap: ${text}, ${other}`);
    });
    for (const element of document.querySelectorAll("html, figure, figure > div, .bars span"))
        if (element.scrollWidth > element.clientWidth + 1) faults.push(`scrolls: ${element.textContent.slice(0, 40)}`);
    return faults;
}"""


def opened(browser, path, width=DESKTOP, media="screen"):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto(path.resolve().as_uri())
    return page


def unreadable(browser, path):
    """What is wrong with the page, at each width."""
    views = ((PHONE, "screen"), (DESKTOP, "screen"), (PAPER, "print"))
    return [
        f"{media} at {width}: {fault}"
        for width, media in views
        for fault in opened(browser, path, width, media).evaluate(UNREADABLE, SMALLEST_TEXT_PX)
    ]


def printed_alone(page, selector):
    """The pixels of the page's first sheet, printed with default settings, with only this element on it."""
    page.locator(selector).first.evaluate("element => document.body.replaceChildren(element)")
    picture = subprocess.run(["pdftoppm", "-png", "-r", "50", "-singlefile"], input=page.pdf(), capture_output=True)
    return np.asarray(Image.open(io.BytesIO(picture.stdout)).convert("RGB"))


def coloured_share(pixels):
    """The share of the printed area that is in a strong colour."""
    marked = pixels[np.ix_(*((pixels < 250).any(axis=(other, 2)) for other in (1, 0)))]
    return (np.ptp(marked, axis=2) > 80).mean()
