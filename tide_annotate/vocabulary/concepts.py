"""`concepts`: write a dataset's concept lists to a file for editing."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.vocabulary.choose import bundled_lists
from tide_annotate.vocabulary.files import concept_line
from tide_annotate.vocabulary.language_model import ask
from tide_schema.errors import TideError
from tide_schema.format import ConceptList
from tide_schema.images import find_benchmark, list_images

_HEADER = "# Each class's visible parts, and its phrase for prompts. Edit them, then build with --concepts."
_UNANSWERED = "  # no answer: name its parts here"


@dataclass(frozen=True)
class Concepts:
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
) -> Concepts:
    """Write each class's concepts to the YAML file `out`: the bundled lists, or else a language model's.

    dataset: a built-in name, a Hub dataset id, or a folder of images. `data` is a copy of it on disk.
    language_model: the model to ask at `OPENAI_BASE_URL` or OpenAI. Naming one asks it even for a built-in dataset.

    If some classes get no answer, the file is written with the rest and `TideError` names them.
    """
    path = Path(out)
    if path.is_dir():
        raise TideError(f"{path} is a folder. Give --out a file's name, such as concepts.yaml.")
    if (benchmark := find_benchmark(dataset)) and data is None:
        info, classes = benchmark.info, benchmark.classes
    else:
        listing = list_images(dataset, data)
        info, classes = listing.info, listing.classes

    lists, answers = bundled_lists(info, classes, []), None
    if language_model or not lists:
        unconfigured = (
            "No language model is set up. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server. "
            "Or write the file yourself, a line for each class, as in `dog: [snout, ears, tail]`."
        )
        answers = ask(classes, language_model, unconfigured)
        lists = answers.lists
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
    if answers:
        answers.require_all()
    return Concepts(path, list(lists.values()))
