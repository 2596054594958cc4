"""Reading and rendering drawings."""

import io

import numpy as np
import pytest
from PIL import Image

from tide_annotate.drawings import render as rendering
from tide_annotate.drawings.render import render
from tide_annotate.drawings.svg import MAX_BYTES, MAX_DEPTH, MAX_LAYERS, BadDrawing

SQUARE = '<rect data-part="box" x="10" y="20" width="30" height="40"/>'


def svg(body, root='xmlns="http://www.w3.org/2000/svg" viewBox="0 0 224 224"'):
    return f"<svg {root}>{body}</svg>".encode()


def box(left, top, right, bottom):
    mask = np.zeros((224, 224), bool)
    mask[top:bottom, left:right] = True
    return mask


def test_a_mask_is_what_shows_of_the_innermost_part():
    drawing = render(
        svg("""<g data-part="Head"><rect width="100" height="100" fill="red"/>
               <rect data-part="eye" x="10" y="10" width="20" height="20"/></g>
               <rect x="80" width="50" height="100" fill="blue"/>
               <rect width="224" height="224" opacity="0.2"/>
               <rect data-part="gone" x="300" width="9" height="9"/>""")
    )
    assert (drawing.masks["eye"] == box(10, 10, 30, 30)).all() and not drawing.masks["gone"].any()
    assert (drawing.masks["head"] == box(0, 0, 80, 100) & ~box(10, 10, 30, 30)).all()
    assert Image.open(io.BytesIO(drawing.picture)).getpixel((50, 50))[:3] == (204, 0, 0)


def test_a_clear_part_counts_but_does_not_hide_another():
    masks = render(svg(SQUARE + '<rect data-part="lens" width="100" height="100" opacity="0.2"/>')).masks
    assert (masks["box"] == box(10, 20, 40, 60)).all() and masks["lens"][70:99, :99].all()


@pytest.mark.parametrize(
    "data",
    [
        svg(SQUARE, 'viewBox="0 0 224 224"'),
        svg(SQUARE, 'width="224" height="224"'),
        svg(SQUARE, 'width="50mm" height="50mm" viewBox="0 0 224 224"'),
        svg('<rect data-part="box" x="20" y="20" width="60" height="40"/>', 'viewBox="0 0 448 224"'),
        b"\xef\xbb\xbf" + svg(SQUARE),
        svg(SQUARE).decode().encode("utf-16"),
        b'<?xml version="1.0"?>\r\n<!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "svg11.dtd"><!-- hi -->'
        + svg(SQUARE),
        svg(f'<e:view xmlns:e="urn:editor"/><metadata><x/></metadata><title>A</title>{SQUARE}'),
        svg(f'<style>.clear {{fill: none}}</style>{SQUARE}<rect class="clear" width="224" height="224"/>'),
        svg(f'{SQUARE}<g style="display:none"><rect width="224" height="224"/></g>'),
        svg('<defs><rect id="r" width="30" height="40"/></defs><use data-part="box" href="#r" x="10" y="20"/>'),
        svg(f'<symbol id="s">{SQUARE}</symbol><use xmlns:l="http://www.w3.org/1999/xlink" l:href="#s"/>'),
        svg(f'<g onload="run()">{SQUARE}</g>'),
    ],
)
def test_files_as_editors_save_them(data):
    assert (render(data).masks["box"] == box(10, 20, 40, 60)).all()


DOUBLING = "".join(f'<g id="g{n + 1}"><use href="#g{n}"/><use href="#g{n}"/></g>' for n in range(13))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (svg('<image href="picture.png" width="9" height="9"/>'), "<image>"),
        (svg('<filter id="f"><feImage href="picture.png"/></filter>'), "<feImage>"),
        (svg("<script>run()</script>"), "<script>"),
        (svg("<foreignObject/>"), "<foreignObject>"),
        (svg("<text>A</text>"), "turn the text into paths"),
        (svg('<use href="other.svg#a"/>'), "a file or an address"),
        (svg("<rect fill=\"URL( 'other.svg#a')\"/>"), "a file or an address"),
        (svg('<style>@import "other.css";</style>'), "a file or an address"),
        (b'<!DOCTYPE svg [<!ENTITY e SYSTEM "other.txt">]>' + svg("&e;"), "entities"),
        (svg("<g>" * MAX_DEPTH + SQUARE + "</g>" * MAX_DEPTH), "nested deeper"),
        (svg('<g id="loop"><use href="#loop"/></g>'), "nested deeper"),
        (svg(f'<g id="g0">{SQUARE}</g>{DOUBLING}'), "5,000 elements"),
        (svg(f"{SQUARE}<rect/>" * MAX_LAYERS), "from one part to another"),
        (svg(" " * MAX_BYTES), "larger than the limit"),
        (svg('<use href="#nothing"/>'), "does not have"),
        (svg("<rect/>"), "marks no part"),
        (svg(SQUARE, 'width="0" height="0"'), "cannot be rendered"),
        (svg("<g>"), "not well-formed"),
        (b"```svg\n" + svg(SQUARE) + b"\n```", "alone in a file"),
        (b"<html/>", "not <svg>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(data, cause):
    with pytest.raises(BadDrawing, match=cause):
        render(data)


def test_a_drawing_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(rendering, "MAX_SECONDS", 0.2)
    noise = '<filter id="f"><feTurbulence baseFrequency="0.1" numOctaves="100000"/></filter>'
    with pytest.raises(BadDrawing, match="seconds to render"):
        render(svg(f'{noise}<g filter="url(#f)">{SQUARE}</g>'))
