"""Draws one contact sheet: rows of captioned overlays, each row with its class's legend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from PIL.PngImagePlugin import PngInfo

from tide_annotate.review.folder import SIGNATURE
from tide_annotate.review.tiles import TINT, Colour, Tile
from tide_schema.format import ConceptList

_SIDE, _GAP, _LINE, _LEGEND, _HEAD = 160, 6, 16, 140, 54
_INK, _FAINT = "#16191d", "#5f6670"
_SATURATION = 0.2
"""What is left of a picture's own colours under maps, so that they are not mistaken for a map's."""
# Pillow's own font has few letters beyond English, so one of the system's is preferred.
_FONTS = ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


@dataclass(frozen=True)
class Cell:
    """`present` follows the class's concepts, with None for unknown."""

    tile: Tile
    present: Sequence[bool | None]
    caption: str
    score: float | None = None
    framed: bool = False


@dataclass(frozen=True)
class Row:
    """`colours` follows the class's concepts. A None among the cells leaves a gap."""

    label: ConceptList
    colours: Sequence[Colour]
    cells: Sequence[Cell | None]

    @property
    def height(self) -> int:
        return max(_SIDE + 2 * _LINE, 26 + len(self.label.concepts) * _LINE) + 2 * _GAP


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def _write(pen: ImageDraw.ImageDraw, x: int, y: int, text: str, room: int, size: int = 12, ink: str = _INK) -> None:
    """One line, with its middle left out if it is wider than `room`."""
    text = " ".join(text.split())
    keep = min(len(text) // 2, room // 4)
    line = text
    while pen.textlength(line, _font(size)) > room and keep > 1:
        keep -= 1
        line = f"{text[:keep]}…{text[-keep:]}"
    pen.text((x, y), line, ink, _font(size))


def overlaid(tile: Tile, side: int, colours: Sequence[Colour]) -> Image.Image:
    """The tile's picture with each map as a tint with a solid edge."""
    picture = ImageEnhance.Color(tile.picture(side)).enhance(_SATURATION)
    edges = []
    for position, stretched in enumerate(tile.masks):
        mask = np.asarray(Image.fromarray(stretched).resize(picture.size, Image.Resampling.NEAREST))
        around = np.pad(mask, 2)
        inside = around[:-4, 2:-2] & around[4:, 2:-2] & around[2:-2, :-4] & around[2:-2, 4:]
        picture.paste(colours[position], mask=Image.fromarray(mask * np.uint8(TINT)))
        edges.append(Image.fromarray(mask & ~inside))
    for position, edge in enumerate(edges):
        picture.paste(colours[position], mask=edge)
    return picture


def _swatch(pen: ImageDraw.ImageDraw, x: int, y: int, colour: Colour, present: bool | None) -> None:
    if present is None:
        pen.line((x + 1, y + 7, x + 9, y + 7), colour, 2)
    else:
        pen.rectangle((x, y + 2, x + 10, y + 12), colour if present else None, colour, 2)


def _draw_cell(sheet: Image.Image, x: int, y: int, cell: Cell, colours: Sequence[Colour]) -> None:
    pen = ImageDraw.Draw(sheet)
    rim = 3 if cell.framed else 1
    pen.rectangle((x - rim, y - rim, x + _SIDE + rim - 1, y + _SIDE + rim - 1), _INK if cell.framed else "#d9dde3")
    sheet.paste("#eef0f3", (x, y, x + _SIDE, y + _SIDE))
    picture = overlaid(cell.tile, _SIDE, colours)
    sheet.paste(picture, (x + (_SIDE - picture.width) // 2, y + (_SIDE - picture.height) // 2))
    _write(pen, x, y + _SIDE + 4, cell.caption, _SIDE, 11, _FAINT)
    y += _SIDE + _LINE + 3
    step = min(14, (_SIDE - 36) / max(len(cell.present), 1))
    for position, present in enumerate(cell.present):
        _swatch(pen, x + round(position * step), y, colours[position], present)
    if cell.score is not None:
        _write(pen, x + _SIDE - 28, y, f"{cell.score:.2f}", 30)


def draw_sheet(path: Path, title: str, rows: Sequence[Row]) -> None:
    """Writes the sheet as a PNG."""
    width = _LEGEND + max(5, *(len(row.cells) for row in rows)) * (_SIDE + _GAP) + _GAP
    sheet = Image.new("RGB", (width, _HEAD + sum(row.height for row in rows)), "white")
    pen = ImageDraw.Draw(sheet)
    _write(pen, 10, 6, title, width - 20, 17)
    for x, present, meaning in (
        (10, True, "visible"),
        (86, False, "not visible"),
        (186, None, "not annotated"),
    ):
        _swatch(pen, x, 30, (95, 102, 112), present)
        _write(pen, x + 16, 30, meaning, 100, ink=_FAINT)
    _write(pen, 320, 30, "Exemplars are framed. The number is an image's mean confidence.", 600, ink=_FAINT)
    y = _HEAD
    for row in rows:
        _write(pen, 10, y, row.label.name, _LEGEND - 18, 15)
        for position, concept in enumerate(row.label.concepts):
            _swatch(pen, 10, y + 24 + position * _LINE, row.colours[position], True)
            _write(pen, 26, y + 24 + position * _LINE, concept, _LEGEND - 34)
        for column, cell in enumerate(row.cells):
            if cell:
                _draw_cell(sheet, _LEGEND + column * (_SIDE + _GAP), y, cell, row.colours)
        y += row.height
    info = PngInfo()
    info.add_text("Software", SIGNATURE)
    sheet.save(path, "PNG", pnginfo=info, compress_level=3)
