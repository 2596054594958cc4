"""Read untrusted SVG: keep only what draws, and separate it into the layers that belong to each part."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, groupby
from xml.etree.ElementTree import Element, ParseError, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from tide_schema.errors import TideError
from tide_schema.names import concept_name

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_ELEMENTS = 5_000
MAX_LAYERS = 200

_NAMESPACE = "http://www.w3.org/2000/svg"
_SHAPES = {"path", "rect", "circle", "ellipse", "line", "polyline", "polygon"}
_GROUPS = {"svg", "g"}
_DEFINITIONS = {"defs", "symbol", "style", "clipPath", "mask", "marker", "pattern", "filter", "stop"}
_ALLOWED = _SHAPES | _GROUPS | _DEFINITIONS | {"use", "linearGradient", "radialGradient"}
_FILTER_STEP = re.compile(r"fe(?!Image)[A-Z]\w+")
_NOTES = {"title", "desc", "metadata"}
_OUTSIDE = re.compile(r"""url\((?![\s'"]*#)|@import""", re.IGNORECASE)


class BadDrawing(TideError):
    """A drawing cannot be used. The message says why, to a user or to the language model that drew it."""


@dataclass(frozen=True)
class Svg:
    """A drawing that refers to nothing outside itself.

    `layers` are its runs of shapes from back to front, each as its part's name, or None, and an SVG of those alone.
    """

    whole: str
    layers: list[tuple[str | None, str]]
    made_by: str | None


def parse_svg(data: bytes) -> Svg:
    """Check an SVG file against the limits, and write it anew from the elements that are allowed."""
    if len(data) > MAX_BYTES:
        raise BadDrawing(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        source = fromstring(data)
    except DefusedXmlException as error:
        raise BadDrawing("it declares XML entities, which are not read; save it as plain SVG") from error
    except (ParseError, LookupError, ValueError) as error:
        if b"```" in data or data.count(b"<svg") > 1:
            raise BadDrawing(
                "it holds more than one drawing's code; save each <svg> element alone in a file"
            ) from error
        raise BadDrawing(f"it is not well-formed XML in UTF-8: {error}") from error
    if _tag(source) != "svg":
        raise BadDrawing("its outermost element is not <svg>")
    root = _Copier(source).copy(source, depth=1)
    root.set("xmlns", _NAMESPACE)
    whole, shapes = tostring(root, "unicode"), list(_shapes(root, None))
    runs = [(part, {shape for _, shape in run}) for part, run in groupby(shapes, lambda pair: pair[0])]
    if not any(part for part, _ in runs):
        raise BadDrawing('it marks no part; put each part\'s shapes in <g data-part="NAME">')
    if len(runs) > MAX_LAYERS:
        raise BadDrawing(f"it changes from one part to another more than the limit of {MAX_LAYERS} times")
    styles, layers = {shape: shape.get("style") for _, shape in shapes}, []
    for part, run in runs:
        for shape, style in styles.items():
            shape.set("style", (style or "") if shape in run else "display:none")
        layers.append((part, tostring(root, "unicode")))
    return Svg(whole, layers, source.get("data-made-by"))


class _Copier:
    """Copies a tree with each <use> replaced by what it refers to, so that the limits count what is really drawn."""

    def __init__(self, root: Element) -> None:
        self._by_id = {f"#{element.get('id')}": element for element in root.iter() if "id" in element.attrib}
        self._count, self._bytes = count(1), 0

    def copy(self, element: Element, depth: int) -> Element:
        tag, attributes = _tag(element), _attributes(element)
        text = "".join(element.itertext()) if tag == "style" else ""
        self._bytes += len(text) + sum(len(name) + len(value) for name, value in attributes.items())
        if depth > MAX_DEPTH:
            raise BadDrawing(f"its elements are nested deeper than the limit of {MAX_DEPTH}")
        if next(self._count) > MAX_ELEMENTS or self._bytes > MAX_BYTES:
            raise BadDrawing(
                f"with what <use> repeats, it passes the limit of {MAX_ELEMENTS:,} elements or {MAX_BYTES:,} bytes"
            )
        if tag not in _ALLOWED and not _FILTER_STEP.fullmatch(tag):
            cure = "turn the text into paths, or remove it" if tag == "text" else "use shapes and paths alone"
            raise BadDrawing(f"it has a <{tag[:40]}> element, which is not allowed; {cure}")
        if not attributes.get("href", "#").startswith("#") or any(map(_OUTSIDE.search, [text, *attributes.values()])):
            raise BadDrawing(f"a <{tag}> element refers to a file or an address; refer only to an #id of the drawing")
        if tag == "use":
            return self._used(attributes, depth)
        copied = Element(tag, attributes)
        copied.text = text
        # An editor's own elements have their own namespace, and draw nothing.
        children = (child for child in element if _tag(child) not in _NOTES and not _tag(child).startswith("{"))
        copied.extend([self.copy(child, depth + 1) for child in children])
        return copied

    def _used(self, attributes: dict[str, str], depth: int) -> Element:
        if (target := self._by_id.get(attributes.pop("href", ""))) is None:
            raise BadDrawing("a <use> element refers to an id that the drawing does not have")
        shift = " ".join(attributes.pop(axis, "0").removesuffix("px") for axis in "xy")
        group = Element("g", attributes, transform=f"{attributes.get('transform', '')} translate({shift})")
        group.append(copied := self.copy(target, depth + 1))
        del copied.attrib["id"]
        if copied.tag == "symbol":
            copied.tag = "svg"
            copied.attrib |= {side: attributes[side] for side in ("width", "height") if side in attributes}
        return group


def _tag(element: Element) -> str:
    return element.tag.removeprefix(f"{{{_NAMESPACE}}}")


def _attributes(element: Element) -> dict[str, str]:
    named = {name.removeprefix("{http://www.w3.org/1999/xlink}"): value for name, value in element.items()}
    return {name: value for name, value in named.items() if not name.startswith(("{", "on"))}


def _shapes(element: Element, part: str | None) -> Iterator[tuple[str | None, Element]]:
    """The shapes in painting order, each with the innermost part that it lies in."""
    part = concept_name(element.get("data-part", "")) or part
    if element.tag in _SHAPES:
        yield part, element
    elif element.tag in _GROUPS:
        for child in element:
            yield from _shapes(child, part)
