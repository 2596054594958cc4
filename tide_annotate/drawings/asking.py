"""Ask a language model for each class's drawings, and check what it draws."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from tide_annotate.drawings.prompt import COUNT, drawing_prompt
from tide_annotate.drawings.render import Drawing, render
from tide_annotate.drawings.svg import BadDrawing
from tide_annotate.language_model import Answers, BadAnswer, Question, ask
from tide_schema.format import ConceptList, Mark
from tide_schema.images import load_picture
from tide_schema.names import lookup

if TYPE_CHECKING:
    import torch

    from tide_annotate.transfer.interface import Features

_FEWEST = 3
_MOST_TOKENS = 24_576
_SMALLEST_PART = 12
"""In pixels of a map. Less than this does not count as showing."""


def ask_drawings(
    lists: Sequence[ConceptList], model: str | None, device: Callable[[], "torch.device"] | None = None
) -> Answers[list[Drawing]]:
    """Each class's drawings. New ones are compared with each other on the `device`, or else on the CPU."""
    one_at_a_time = threading.Lock()

    @cache
    def features() -> "Features":
        import torch

        from tide_annotate.transfer import presets

        return presets.choose("fast", device() if device else torch.device("cpu"))[0]

    def check(entry: ConceptList, drawings: list[Drawing]) -> None:
        with one_at_a_time:
            check_agreement(entry, drawings, features())

    questions = {
        entry.name: Question(
            drawing_prompt(entry.phrase, entry.concepts),
            partial(read_answer, entry.concepts),
            _MOST_TOKENS,
            check=partial(check, entry),
        )
        for entry in lists
    }
    return ask(questions, model, "drawings")


def read_answer(concepts: Sequence[str], text: str) -> list[Drawing]:
    """The drawings in an answer, which must all render, name only `concepts`, and show each of them twice."""
    # A reasoning model on a local server may put its drafts before the answer.
    sources = re.split(r"</think>", text)[-1].split("<svg ")[1:]
    sources = [f"<svg {source.rpartition('</svg>')[0]}</svg>" for source in sources if "</svg>" in source][:COUNT]
    if len(sources) < _FEWEST:
        raise BadAnswer(f"it holds {len(sources)} whole <svg> elements, not {COUNT}")
    drawings, faults = [], []
    for number, source in enumerate(sources, 1):
        try:
            drawings.append(drawing := render(source.encode(errors="replace")))
            if unknown := [part for part in drawing.masks if lookup(part, concepts) is None]:
                raise BadDrawing(f"{unknown[0][:40]!r} is not one of the parts {', '.join(concepts)}")
        except BadDrawing as error:
            faults.append(f"in drawing {number}, {error}")
    marks = [_marks(drawing, concepts) for drawing in drawings]
    rare = [concept for concept in concepts if sum(concept in own for own in marks) < 2]
    if faults := faults or [f"the part {concept!r} shows in fewer than two drawings" for concept in rare]:
        raise BadAnswer("; ".join(faults))
    return drawings


def check_agreement(entry: ConceptList, drawings: Sequence[Drawing], features: "Features") -> None:
    """Each marked part must look like the same part in another drawing."""
    from tide_annotate.transfer.agreement import cross_check
    from tide_annotate.transfer.interface import Support

    views = features.describe([load_picture(drawing.picture) for drawing in drawings], entry.phrase)
    supports = [Support(view, _marks(drawing, entry.concepts)) for view, drawing in zip(views, drawings, strict=True)]
    kept = cross_check(entry.concepts, supports).kept
    if faults := [
        f"in drawing {number}, what is marked {concept!r} looks unlike that part in the other drawings"
        for number, (support, agreed) in enumerate(zip(supports, kept, strict=True), 1)
        for concept in support.marks
        if concept not in agreed
    ]:
        raise BadAnswer("; ".join(faults))


def _marks(drawing: Drawing, concepts: Sequence[str]) -> dict[str, Mark]:
    marks = drawing.marks(drawing.parts_among(concepts))
    return {concept: mark for concept, mark in marks.items() if mark.mask.sum() >= _SMALLEST_PART}
