"""A picture of a verdict: for the class and for its rival, the terms of the score and where each part was read."""

import re
import textwrap
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps, get_data_path
from PIL import Image, ImageDraw, ImageFont

from tide_schema.images import ImageFile
from tide_train.inference.classifier import WHOLE, Classifier, Verdict
from tide_train.inference.examples import TrainingExamples
from tide_train.model.decider import Explanation
from tide_train.text import printable

_TILE, _GAP, _LINE, _BAR, _CROPS = 224, 8, 22, 8, 3
_FEWEST_COLUMNS = 4
_FONTS = Path(get_data_path(), "fonts", "ttf")
_FOR, _AGAINST, _FAINT = "#1b7837", "#b2182b", "#595959"
_KEY = (
    "How to read this: a class's score is the sum of the numbers in its row. Green speaks for the class, and red "
    "against it. The glow shows where the model looked for a part, with a ring at the peak. If the part is not there, "
    "it still looks somewhere, and the number is low."
)
_CROPS_KEY = " The small pictures are the most similar parts among that class's training images."


def enlarge(grid: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int]]:
    """A map as it is drawn on a picture of this width and height, and the x and y of its peak."""
    heat = cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC)
    y, x = divmod(int(heat.argmax()), size[0])
    return heat.clip(0, 1), (x, y)


def draw_explanation(
    model: Classifier, file: ImageFile, verdict: Verdict, examples: TrainingExamples, truth: str | None = None
) -> Image.Image:
    """A row for the final class and one for its rival, between a heading and a key."""
    picture = file.load(_TILE)
    scale = _TILE / max(picture.size)
    pixels = np.array(picture.resize([max(1, round(side * scale)) for side in picture.size]))
    both = verdict.final, verdict.rival
    final, rival = (model.classes[each.labels] for each in both)
    sheet = _Sheet(max(_FEWEST_COLUMNS, *(1 + len(model.concepts[each.labels]) for each in both)))
    sheet.write(f"{final}, with confidence {verdict.confidence:.2f}", bold=True)
    sheet.write(_reasons(model, verdict))
    longest = max(float(each.contributions.abs().max()) for each in both) or 1
    key = _KEY
    for explanation, name, role in zip(both, (final, rival), ("Answer", "Runner-up"), strict=True):
        terms, role = model.contributions(explanation), "True class" if name == truth != final else role
        sheet.skip(_GAP)
        sheet.write(f"{role}: {name}, with a score of {sum(terms.values()):.1f}", bold=True)
        sheet.place([[tile] for tile in _tiles(model, pixels, explanation)])
        sheet.bars(terms, longest)
        crops = [examples.nearest(explanation, slot, _CROPS) for slot in range(len(terms) - 1)]
        if any(crops):
            side, key = (_TILE - 2 * (_CROPS - 1)) // _CROPS, _KEY + _CROPS_KEY
            sheet.place([[crop.resize((side, side)) for crop in column] for column in crops])
    sheet.skip(_GAP)
    sheet.write(key + " Grey was hidden by Algorithm 1." * (verdict.final.hidden is not None), _FAINT)
    return sheet.image


def save_explanation(drawn: Image.Image, file: ImageFile, folder: Path, number: int, of: int) -> Path:
    """Write `<number>-<name>.png`; the number keeps images of one name apart."""
    folder.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w.-]+", "_", Path(file.key).stem)[:48]
    path = folder / f"{number:0{len(str(of))}}-{name}.png"
    drawn.save(path, compress_level=1)
    return path


def _reasons(model: Classifier, verdict: Verdict) -> str:
    (term, lead), rival = model.separation(verdict), model.classes[verdict.rival.labels]
    whole = float(verdict.final.contributions[-1] - verdict.rival.contributions[-1])
    sentences = [f"The part that favours it most over {rival}: {term} ({lead:+.1f})."] * (term != WHOLE)
    sentences.append(f"The whole picture differs by {whole:+.1f}.")
    if verdict.corrected:
        sentences.append(f"Before correction, the answer was {model.classes[verdict.first.labels]}.")
    if verdict.unknown >= 0.005:
        sentences.append(f"The chance that it is none of the classes is {verdict.unknown:.2f}.")
    return " ".join(sentences)


def _tiles(model: Classifier, pixels: np.ndarray, explanation: Explanation) -> list[Image.Image]:
    """Each part's map, and then the whole picture."""
    size, side = (pixels.shape[1], pixels.shape[0]), model.network.backbone.side
    if explanation.hidden is not None:
        hidden = cv2.resize(explanation.hidden.byte().cpu().numpy(), size, interpolation=cv2.INTER_NEAREST)
        pixels = np.where(hidden[..., None], 128, pixels).astype(np.uint8)
    dimmed, tiles = 0.7 * pixels.mean(2, keepdims=True), []
    for grid in explanation.maps[: len(model.concepts[explanation.labels])].unflatten(1, (side, side)).cpu().numpy():
        heat, peak = enlarge(grid, size)
        colours, opacity = 255 * colormaps["autumn"](heat)[..., :3], 0.8 * heat[..., None]
        tiles.append(Image.fromarray((opacity * colours + (1 - opacity) * dimmed).astype(np.uint8)))
        if grid.any():
            ImageDraw.Draw(tiles[-1]).circle(peak, 5, outline="black", width=2)
    return [*tiles, Image.fromarray(pixels)]


class _Sheet:
    """A white page of equal columns that grows downwards."""

    def __init__(self, columns: int) -> None:
        self.image = Image.new("RGB", (_GAP + columns * (_TILE + _GAP), _GAP), "white")
        self._plain, self._bold = (ImageFont.truetype(_FONTS / f"DejaVuSans{end}.ttf", 14) for end in ("", "-Bold"))

    def skip(self, height: int) -> int:
        """Add a strip, and return its top."""
        above, self.image = self.image, Image.new("RGB", (self.image.width, self.image.height + height), "white")
        self.image.paste(above)
        return above.height

    def write(self, text: str, colour: str = "black", bold: bool = False) -> None:
        for line in textwrap.wrap(printable(text), self.image.width // (9 if bold else 8)):
            top = self.skip(_LINE)
            ImageDraw.Draw(self.image).text((_GAP, top), line, colour, self._bold if bold else self._plain)

    def place(self, columns: list[list[Image.Image]]) -> None:
        top = self.skip(max(picture.height for column in columns for picture in column) + 3)
        for column, pictures in enumerate(columns):
            for place, picture in enumerate(pictures):
                self.image.paste(picture, (_GAP + column * (_TILE + _GAP) + place * (picture.width + 2), top))

    def bars(self, terms: dict[str, float], longest: float) -> None:
        top = self.skip(_BAR + _LINE + 3)
        pen = ImageDraw.Draw(self.image)
        for column, (name, value) in enumerate(terms.items()):
            left, colour = _GAP + column * (_TILE + _GAP), _FOR if value >= 0 else _AGAINST
            pen.rectangle((left, top, left + (_TILE - 1) * abs(value) / longest, top + _BAR), colour)
            pen.text((left, top + _BAR + 3), f"{value:+.1f}  {printable(name[:20])}", "black", self._plain)
