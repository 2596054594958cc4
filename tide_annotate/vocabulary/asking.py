"""Ask a language model for each class's concepts, and tidy what it says."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from pydantic import BaseModel, Field

from tide_annotate.language_model import BadAnswer, Question, answer_source, ask
from tide_annotate.vocabulary.files import concept_list
from tide_schema.format import ConceptList
from tide_schema.names import concept_name, fold

MOST_PARTS = 5
_LONGEST_NAME = 40
_MOST_TOKENS = 4096

PROMPT = (
    # The paper's prompt (A.6), word for word.
    "List the most visually distinctive and static features of a {classname} that a classification model would rely "
    "on for accurate identification. Focus only on features that are intrinsic to the object itself and truly "
    "discriminative for the class, avoiding any features that may be related to the environment or context in which "
    "the object is typically found.\n\n"
    # With no example, which a small model would give back for every class.
    f"Give 2 to {MOST_PARTS} features. Each must be a physical part that can be pointed at in a picture, not a colour, "
    'shape or texture, named in one or two words. Answer with JSON alone: an object whose member "concepts" is the '
    "list of the names of these parts of a {classname}."
)


class Parts(BaseModel):
    """The visible parts of an object."""

    # Only a hint to the server: a longer list is cut, not refused.
    concepts: list[str] = Field(json_schema_extra={"minItems": 1, "maxItems": MOST_PARTS})


def ask_concepts(classes: Sequence[str], model: str | None) -> tuple[dict[str, ConceptList], dict[str, str]]:
    """By class, the model's lists, and why a class that was asked has none."""
    phrases = {label: label.replace("_", " ") for label in classes}
    questions = {
        label: Question(PROMPT.replace("{classname}", phrase), partial(_read, phrase), _MOST_TOKENS, Parts)
        for label, phrase in phrases.items()
    }
    answers = ask(questions, model, "concepts")
    lists = {
        label: concept_list(label, names, answer_source("model-labelled", answers.models[label], model, PROMPT))
        for label, names in answers.values.items()
    }
    return lists, answers.failures


def _read(phrase: str, text: str) -> list[str]:
    try:
        names = tidy(Parts.model_validate_json(text[text.rindex("{") : text.rindex("}") + 1]).concepts, phrase)
    except ValueError:
        raise BadAnswer("not the JSON that was asked for") from None
    if not names:
        raise BadAnswer("named no part")
    return names


def tidy(names: Iterable[str], phrase: str) -> list[str]:
    """The bare names of parts, each once whatever its number, without the class itself or any sentence."""
    owner = re.escape(concept_name(phrase))
    kept: dict[str, str] = {}
    for name in (part for said in names for part in re.sub(r"\([^()]*\)", "", said[:1000]).split(",")):
        name = re.split(r":| [-\u2013\u2014] ", concept_name(name.replace("_", " ")))[0]
        name = re.sub(r"^\W*(\d+[.)] \W*)?(and )?((an?|the|its) )?|\W+$", "", name)
        name = re.sub(rf"^{owner}['\u2019]s ", "", name)
        if re.fullmatch(r"\w[\w '\u2019/&-]*", name) and len(name) <= _LONGEST_NAME and len(name.split()) <= 4:
            kept.setdefault(_singular(name), name)
    kept.pop(_singular(phrase), None)
    return list(kept.values())[:MOST_PARTS]


def _singular(name: str) -> str:
    return fold(name).removesuffix("s")
