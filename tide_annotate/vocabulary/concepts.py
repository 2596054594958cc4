"""`concepts`: write a dataset's concept lists to a file for editing."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.language_model import ATTEMPTS, SET_UP
from tide_annotate.vocabulary.asking import ask_concepts
from tide_annotate.vocabulary.choose import bundled_lists, class_names, library_lists
from tide_annotate.vocabulary.files import concept_line
from tide_schema.errors import TideError, listed
from tide_schema.format import ConceptList

_HEADER = "# Each class's visible parts, and its phrase for prompts. Edit them, then build with --concepts."
_UNANSWERED = "  # no answer: name its parts here"


@dataclass(frozen=True)
class WrittenConcepts:
    """The file that `concepts` wrote, and the lists in it."""

    path: Path
    lists: list[ConceptList]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return (
            f"Wrote {sum(len(entry.concepts) for entry in self.lists):,} concepts of {len(self.lists):,} classes to "
            f"{self.path}. Edit it, then build with --concepts {shlex.quote(str(self.path))}"
        )


def concepts(
    dataset: str | Path, *, out: str | Path, data: str | Path | None = None, language_model: str | None = None
) -> WrittenConcepts:
    """Write each class's concepts to the YAML file `out`: the library's lists, or else a language model's.

    dataset: a built-in name, a Hub dataset id, or a folder of images. `data` is a copy of it on disk.
    language_model: the model to ask at `OPENAI_BASE_URL` or OpenAI. Naming one asks it even for the library's classes.

    If some classes get no answer, the file is written with the rest and `TideError` names them.
    """
    path = Path(out)
    if path.is_dir():
        raise TideError(f"{path} is a folder. Give --out a file's name, such as concepts.yaml.")
    info, classes = class_names(dataset, data)
    lists = {} if language_model else bundled_lists(info, classes) or library_lists(classes)
    asked, failures = ask_concepts([label for label in classes if label not in lists], language_model)
    lists = {label: entry for label in classes if (entry := lists.get(label) or asked.get(label))}
    if not (lists or failures):
        raise TideError(
            f"No language model is set up: {SET_UP}. "
            "Or write the file yourself, a line for each class, as in `dog: [snout, ears, tail]`."
        )
    lines = [_HEADER]
    for label in classes:
        entry = lists.get(label)
        lines.append(concept_line(label, entry) + ("" if entry else _UNANSWERED))
    if path.exists():
        before = path.read_text(encoding="utf-8", errors="replace").splitlines()
        if any(line not in lines and not line.endswith(f": []{_UNANSWERED}") for line in before):
            raise TideError(f"{path} holds other text, which may be your edits. Delete it, or choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    if failures:
        reasons = listed([f"{label}: {reason}" for label, reason in failures.items()], 100)
        raise TideError(
            f"The language model gave no concepts for these classes in {ATTEMPTS} tries:{reasons}\nThe other answers "
            f"are in {path}. Fill in the rest there, run the command again, or try another --language-model."
        )
    return WrittenConcepts(path, list(lists.values()))
