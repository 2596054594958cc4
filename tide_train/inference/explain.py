"""Figures 6 and 7 of the paper: a picture's concept maps, before and after correction."""

import re
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps, get_data_path
from PIL import Image, ImageDraw, ImageFont

from tide_schema.images import ImageFile
from tide_train.inference.classifier import Classifier, Verdict
from tide_train.inference.masking import Explanation
from tide_train.text import printable

_TILE, _GAP, _LINE = 224, 6, 22
_FONT = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def draw_explanation(model: Classifier, file: ImageFile, verdict: Verdict) -> Image.Image:
    """A row for the first class and, if it was corrected, one for the final class. Each map shows its distance."""
    picture = file.load(_TILE)
    scale = _TILE / max(picture.size)
    pixels = np.array(picture.resize([max(1, round(side * scale)) for side in picture.size]))
    outcome = f"confidence {verdict.confidence:.2f}"
    rows = [(verdict.first, f"{model.classes[verdict.first.labels]}, {outcome}")]
    if verdict.corrected:
        rows = [
            (verdict.first, f"Before correction: {model.classes[verdict.first.labels]}"),
            (verdict.final, f"After correction: {model.classes[verdict.final.labels]}, {outcome}"),
        ]
    columns = 1 + max(1, *(len(model.concepts[explanation.labels]) for explanation, _ in rows))
    height = 2 * _LINE + len(pixels) + _GAP
    sheet = Image.new("RGB", (_GAP + columns * (_TILE + _GAP), _GAP + len(rows) * height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.truetype(_FONT, 14)
    for number, (explanation, title) in enumerate(rows):
        top = _GAP + number * height
        pen.text((_GAP, top), printable(title), "black", font)
        for column, (tile, caption) in enumerate(_tiles(model, pixels, explanation)):
            left = _GAP + column * (_TILE + _GAP)
            sheet.paste(Image.fromarray(tile), (left, top + _LINE))
            pen.text((left, top + _LINE + len(pixels) + 3), printable(caption), "black", font)
    return sheet


def save_explanation(model: Classifier, file: ImageFile, verdict: Verdict, folder: Path, number: int, of: int) -> Path:
    """Write `<number>-<name>.png`; the number keeps images of one name apart."""
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w.-]+", "_", Path(file.key).stem)[:48]
    path = folder / f"{number:0{len(str(of))}}-{name}.png"
    draw_explanation(model, file, verdict).save(path, compress_level=1)
    return path


def _tiles(model: Classifier, pixels: np.ndarray, explanation: Explanation) -> list[tuple[np.ndarray, str]]:
    size, side = pixels.shape[1::-1], model.network.backbone.side
    if explanation.hidden is not None:
        hidden = cv2.resize(explanation.hidden.byte().cpu().numpy(), size, interpolation=cv2.INTER_NEAREST)
        pixels = np.where(hidden[..., None], 128, pixels).astype(np.uint8)
    tiles = [(pixels, "" if explanation.hidden is None else "grey: hidden")]
    dimmed = 0.7 * pixels.mean(2, keepdims=True)
    maps = explanation.saliency.unflatten(1, (side, side)).cpu().numpy()
    for name, grid, distance in zip(
        model.concepts[explanation.labels], maps, explanation.distances.tolist(), strict=False
    ):
        heat = cv2.resize(grid, size, interpolation=cv2.INTER_LINEAR)
        colours, opacity = 255 * colormaps["autumn"](heat)[..., :3], 0.75 * heat[..., None]
        tile = (opacity * colours + (1 - opacity) * dimmed).astype(np.uint8)
        tiles.append((tile, f"{name[:16]}: distance {distance:.2f}"))
    return tiles
