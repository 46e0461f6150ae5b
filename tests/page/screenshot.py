"""Takes the README's picture of a report: screenshot.py PAGE PICTURE"""

import io
import sys
from pathlib import Path

from browser import Browser
from PIL import Image

WIDTH, HEIGHT = 1280, 1278


def main(page, picture):
    with Browser() as browser:
        browser.open(Path(page).resolve(), WIDTH, HEIGHT)
        image = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")
    # A palette makes the file a third of the size.
    small = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(picture, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
