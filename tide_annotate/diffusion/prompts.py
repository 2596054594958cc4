"""The paper's prompt for an exemplar, and which of its tokens stand for each concept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tide_schema.errors import TideError

TEMPLATE = "Generate a photo of a {classname} with its {concepts}."

_CONTEXT = 77
"""CLIP reads this many tokens, with the start and the end, and drops the rest."""


@dataclass(frozen=True)
class Prompt:
    """`words` are the positions of all tokens but the start and the end, and `tokens` those of each concept."""

    text: str
    words: range
    tokens: dict[str, list[int]]


def make_prompts(tokenizer: Any, phrase: str, concepts: Sequence[str]) -> list[Prompt]:
    """One prompt that names every concept or, if that is too long for the model, as many as it takes."""
    room = min(tokenizer.model_max_length, _CONTEXT) - 2
    prompts: list[Prompt] = []
    for concept in concepts:
        if prompts and len((longer := _prompt(tokenizer, phrase, [*prompts[-1].tokens, concept])).words) <= room:
            prompts[-1] = longer
        elif len((alone := _prompt(tokenizer, phrase, [concept])).words) <= room:
            prompts.append(alone)
        else:
            raise TideError(
                f"The prompt {alone.text[:200]!r} is longer than the {room} tokens that the diffusion model reads. "
                "Shorten the phrase or the concept in a file for --concepts."
            )
    return prompts


def _prompt(tokenizer: Any, phrase: str, concepts: Sequence[str]) -> Prompt:
    opening, _, closing = TEMPLATE.partition("{concepts}")
    # Found by position, not by searching: "ear" is also in "bear", and a word may come twice.
    text, spans = opening.replace("{classname}", phrase), {}
    for index, concept in enumerate(concepts):
        if index:
            text += " and " if len(concepts) == 2 else ", and " if index == len(concepts) - 1 else ", "
        spans[concept] = len(text), len(text) + len(concept)
        text += concept
    text += closing
    offsets = tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    words = range(1, len(offsets) - 1)
    tokens = {
        concept: [at for at in words if offsets[at][0] < stop and offsets[at][1] > start]
        for concept, (start, stop) in spans.items()
    }
    return Prompt(text, words, tokens)
