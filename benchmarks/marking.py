"""Measure `tide-annotate mark` with the real models. Each result is printed, and appended to results/marking.jsonl.

    python benchmarks/marking.py click|next|strip|memory IMAGES     # a dataset of one class, such as cars/images
    python benchmarks/marking.py scale
    python benchmarks/marking.py cars CARS                          # the folder that docs/scoring.md describes

All but `cars` drive the page in headless Chromium, and time what a person would wait for.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import typer
from playwright.sync_api import Page, sync_playwright
from scipy import ndimage

import tide_annotate
from tide_annotate.building.inputs import gather_inputs
from tide_annotate.marking.labelme import Part, pack
from tide_annotate.marking.outline import Gesture, Propose, outline
from tide_annotate.marking.parts import change_part
from tide_annotate.marking.workspace import Workspace
from tide_schema.format import MAP_SIZE
from tide_schema.images import list_images, load_picture

PARTS = ("wheel", "window", "door", "light")
PACE = 10
"""The seconds that a person takes over a picture."""
GESTURES = 3

app = typer.Typer(add_completion=False)


def record(measure: str, **figures: Any) -> None:
    print(line := json.dumps({"measure": measure, "cores": psutil.cpu_count(), **figures}))
    with (Path(__file__).parent / "results" / "marking.jsonl").open("a") as results:
        print(line, file=results)


def spread(seconds: list[float]) -> dict[str, float]:
    return {"count": len(seconds), "median_seconds": round(median(seconds), 3), "most_seconds": round(max(seconds), 3)}


@contextmanager
def marking(dataset: Path, weigh: bool = False) -> Iterator[tuple[Page, Callable[[], int]]]:
    """The page of a new server, and with `weigh` a call for the peak megabytes of it and its child processes."""
    command = [sys.executable, "-m", "tide_annotate", "mark", str(dataset.resolve()), "--no-browser"]
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as driver,
        psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server,
    ):
        sizes = [0]

        def watch() -> None:
            while server.poll() is None:
                with suppress(psutil.Error):
                    # A library that both processes have loaded is in memory once, so their shares are added.
                    sizes.append(sum(p.memory_full_info().pss for p in [server, *server.children(recursive=True)]))
                time.sleep(0.2)

        if weigh:  # Reading the sizes takes time from the server.
            threading.Thread(target=watch, daemon=True).start()
        try:
            rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
            page = chromium.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(600_000)
            page.goto(next(line for line in server.stderr if line.startswith("Mark at")).split()[-1])
            yield page, lambda: max(sizes) // 10**6
        finally:
            server.kill()


def until(page: Page, condition: str) -> None:
    """Wait until the page has no change under way, and a JavaScript condition holds."""
    page.wait_for_function(f"() => document.body.ariaBusy === 'false' && {condition}", polling=10)


def timed(page: Page, action: Callable[[], None], condition: str = "true") -> float:
    started = time.perf_counter()
    action()
    until(page, condition)
    return time.perf_counter() - started


CLICKABLE = "document.body.dataset.clickable === 'true'"
TIME_MASKS = """() => {
    let clicked = 0;
    window.delays = [];
    addEventListener("pointerup", (event) => (clicked = event.timeStamp), true);
    // The page draws a mask as it starts to save it.
    const note = () => requestAnimationFrame(() => delays.push((performance.now() - clicked) / 1000));
    new MutationObserver(() => $("saved").textContent === "Saving…" && note()).observe($("saved"), { childList: true });
}"""
STRIP_IS_CURRENT = "document.querySelectorAll('#strip:not(.stale) canvas').length >= 5"


def click_parts(page: Page) -> list[float]:
    """Click once for each part, along the picture's diagonal, and give the seconds until each was shown and saved."""
    until(page, CLICKABLE)
    box, seconds = page.locator("#easel").bounding_box(), []
    for number in range(1, len(PARTS) + 1):
        page.keyboard.press(str(number))
        page.mouse.move(box["x"] + box["width"] * number / 5, box["y"] + box["height"] * (number + 2) / 9)
        page.mouse.down()
        seconds.append(timed(page, page.mouse.up))
    return seconds


@contextmanager
def under_way(dataset: Path, weigh: bool = False) -> Iterator[tuple[Page, Callable[[], int]]]:
    """As `marking`, once the parts are named, one picture is marked and the next is open."""
    with marking(dataset, weigh) as (page, peak):
        until(page, CLICKABLE)
        for part in PARTS:
            if not page.locator(f"#parts .name:text-is('{part}')").count():
                page.fill("#new-part", part)
                timed(page, lambda: page.keyboard.press("Enter"))
        click_parts(page)
        timed(page, lambda: page.keyboard.press("Enter"), STRIP_IS_CURRENT)
        yield page, peak


@app.command()
def click(images: Path) -> None:
    """From a click until its mask is shown, and until it is saved. The models work in the background meanwhile."""
    with under_way(images) as (page, _):
        page.evaluate(TIME_MASKS)
        seconds = []
        for _ in range(4):
            seconds += click_parts(page)
            timed(page, lambda: page.keyboard.press("Enter"))
        record("click", shown=spread(page.evaluate("delays")), saved=spread(seconds))


@app.command("next")
def next_picture(images: Path) -> None:
    """From the key for the next picture until that is shown and takes clicks."""
    with under_way(images) as (page, _):
        seconds = []
        for _ in range(3):
            time.sleep(max(0, PACE - sum(click_parts(page))))
            seconds.append(timed(page, lambda: page.keyboard.press("Enter"), CLICKABLE))
    record("next", pace_seconds=PACE, **spread(seconds))


@app.command()
def strip(images: Path) -> None:
    """From the key for the next picture, pressed right after the last click, until the strip has the new maps."""
    with under_way(images) as (page, _):
        seconds = []
        for _ in range(3):
            time.sleep(PACE / 2)
            click_parts(page)
            seconds.append(timed(page, lambda: page.keyboard.press("Enter"), STRIP_IS_CURRENT))
    record("strip", **spread(seconds))


@app.command()
def memory(images: Path) -> None:
    """The peak of resident memory while marking, and then with a build beside it. The browser is not counted."""
    with under_way(images, weigh=True) as (page, peak):
        click_parts(page)
        while_marking = peak()
        page.click("#build")
        page.wait_for_selector("#see")
        record("memory", marking_megabytes=while_marking, with_build_megabytes=peak())


@app.command()
def scale(count: int = 100_000, classes: int = 100) -> None:
    """From the command until the page lists the classes, and until it shows a picture, on a large dataset."""
    pictures = []
    for file in list_images("sample").files:
        file.load().resize((96, 96)).save(encoded := io.BytesIO(), "JPEG", quality=50)
        pictures.append(encoded.getvalue())
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            path = Path(folder, "large", f"kind{number % classes}", f"{number}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pictures[number // classes % len(pictures)] + str(number).encode())
        started, seconds = time.perf_counter(), {}
        with marking(Path(folder, "large"), weigh=True) as (page, peak):
            stages = {"page": "$('label').length", "picture": "!$('easel').hidden", "clickable": CLICKABLE}
            for stage, condition in stages.items():
                until(page, condition)
                seconds[f"{stage}_seconds"] = round(time.perf_counter() - started, 1)
            record("scale", images=count, classes=classes, **seconds, megabytes=peak())


def iou(mask: np.ndarray, truth: np.ndarray) -> float:
    return float((mask & truth).sum() / (mask | truth).sum())


def traced(propose: Propose, truth: np.ndarray, boxes: bool) -> np.ndarray:
    """A part's mask from `GESTURES` tries, each at the middle of the largest error. One that does harm is undone.

    With `boxes`, a piece of the part that is mostly missing gets a box around it in place of a click.
    """
    mask = blank = np.zeros_like(truth)
    gestures, tried, pieces = list[Gesture](), blank.copy(), ndimage.label(truth)[0]
    for _ in range(GESTURES):
        errors = (truth & ~mask & ~tried, mask & ~truth & ~tried)
        depth = sum(ndimage.distance_transform_edt(np.pad(error, 1))[1:-1, 1:-1] for error in errors)
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        gesture = Gesture(at=((x + 0.5) / MAP_SIZE, (y + 0.5) / MAP_SIZE), adds=bool(truth[y, x]))
        if boxes and gesture.adds and mask[piece := pieces == pieces[y, x]].mean() < 0.5:
            cells = np.argwhere(piece)[:, ::-1]
            gesture = Gesture(at=tuple(cells.min(0) / MAP_SIZE), corner=tuple((cells.max(0) + 1) / MAP_SIZE))
        if iou(new := outline(propose, blank, [*gestures, gesture]), truth) > iou(mask, truth):
            mask, gestures = new, [*gestures, gesture]
        else:
            tried |= np.hypot(*(np.indices(truth.shape) - np.reshape((y, x), (2, 1, 1)))) <= depth[y, x]
    return mask


@app.command()
def cars(folder: Path) -> None:
    """The mIoU of a build from five pictures' true outlines, and from clicks or boxes placed by those outlines."""
    from tide_annotate.marking.sam import Sam
    from tide_vision import choose_device

    listing, five = list_images(folder / "images"), folder / "five.json"
    exemplars, sam = gather_inputs(listing, None, [five], None).exemplars, Sam(choose_device(None))
    segmenters = [sam.embed(load_picture(exemplar.picture)) for exemplar in exemplars]
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for way in ("outlines", "clicks", "boxes"):
            workspace = Workspace(listing, Path(scratch, way), Path(scratch, f"{way}-set"), None)
            (label,) = workspace.classes
            for part in workspace.entry(label).concepts:
                change_part(workspace, label, part, None)
            for part in sorted({part for exemplar in exemplars for part in exemplar.marks}):
                change_part(workspace, label, None, part)
            overlaps = []
            for exemplar, propose in zip(exemplars, segmenters, strict=True):
                truths = {name: mark.mask for name, mark in exemplar.marks.items()}
                masks = {n: m if way == "outlines" else traced(propose, m, way == "boxes") for n, m in truths.items()}
                workspace.write(exemplar.key, "", [Part(name=name, mask=pack(mask)) for name, mask in masks.items()])
                overlaps += [iou(masks[name], truth) for name, truth in truths.items()]
            built = tide_annotate.build(**workspace.build_arguments())
            score = tide_annotate.score(built.path, truth=folder / "truth.json")
            figures[way] = {"marks_iou": round(100 * np.mean(overlaps), 1), "miou": round(score.overall.iou, 1)}
    record("cars", gestures=GESTURES, **figures)


if __name__ == "__main__":
    app()
