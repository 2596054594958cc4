"""Take the marking page's screenshot on the sample, with the real models: python docs/images/make_marking.py"""

import io
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from tide_annotate.marking.mark import serving
from tide_schema.images import sample

HERE = Path(__file__).resolve().parent
PICTURE = ("cartoon", "house", 2)

with (
    tempfile.TemporaryDirectory() as folder,
    chdir(folder),
    serving("sample") as (address, _),
    sync_playwright() as driver,
):
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(600_000)
    page.goto(f"{address}#open={sample.key(*PICTURE)}")
    page.wait_for_selector("body[data-clickable=true] #parts .suggested")
    roof, box = sample.draw(*PICTURE)[1]["roof"], page.locator("#easel").bounding_box()
    cells = np.argwhere(roof)[:, ::-1] / len(roof) * (box["width"], box["height"]) + (box["x"], box["y"])
    page.mouse.move(*cells.min(0).tolist())
    page.mouse.down()
    page.mouse.move(*cells.max(0).tolist())
    page.mouse.up()
    page.keyboard.press("2")
    page.wait_for_selector("#matcher:has-text('changed')")
    page.wait_for_timeout(1000)
    Image.open(io.BytesIO(page.screenshot())).quantize(256, Image.Quantize.FASTOCTREE).save(
        HERE / "marking.png", optimize=True
    )
