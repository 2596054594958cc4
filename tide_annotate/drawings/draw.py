"""`draw`: write a dataset's drawings to a folder for editing, or give the prompts that ask for them."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.drawings.asking import ask_drawings
from tide_annotate.drawings.generate import known_class
from tide_annotate.drawings.prompt import COUNT, drawing_prompt
from tide_annotate.language_model import SET_UP
from tide_annotate.vocabulary.asking import ask_concepts
from tide_annotate.vocabulary.choose import bundled_lists, class_names, library_lists
from tide_annotate.vocabulary.files import read_concepts
from tide_schema.errors import TideError, listed
from tide_schema.format import ConceptList, Stage
from tide_schema.runtime import write_file


@dataclass(frozen=True)
class Drawn:
    """By class: the `files` that `draw` wrote, the `prompts` that it was asked for, and why any class is `left` out.

    `kept` names the classes that already had drawings in `path`.
    """

    path: Path
    files: dict[str, list[Path]]
    prompts: dict[str, str]
    kept: list[str]
    left: dict[str, str]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [
            f"--- {label}: paste this into a chat, and save the drawings as "
            f"{self.path / label / '1.svg'} to {COUNT}.svg\n\n{prompt}\n"
            for label, prompt in self.prompts.items()
        ]
        if not self.prompts:
            count = sum(map(len, self.files.values()))
            lines.append(f"Wrote {count:,} drawings of {len(self.files):,} classes to {self.path}.")
        if self.kept:
            lines.append(f"Left alone, since they already have drawings there:{listed(self.kept)}")
        if self.left:
            reasons = [f"{label}: {reason}" for label, reason in self.left.items()]
            lines.append(f"Not drawn:{listed(reasons, 100)}\nAdd --print-prompt to ask for them in a chat window.")
        return "\n".join([*lines, f"Next: build with --marks {shlex.quote(str(self.path))}"])


def draw(
    dataset: str | Path,
    *,
    out: str | Path = "drawings",
    data: str | Path | None = None,
    concepts: str | Path | None = None,
    language_model: str | None = None,
    print_prompt: bool = False,
) -> Drawn:
    """Write each class's SVG drawings to `out/<class>/`: the library's, or else a language model's.

    dataset: a built-in name, a Hub dataset id, or a folder of images. `data` is a copy of it on disk.
    concepts: a YAML file of each class's concepts.
    language_model: the model to ask at `OPENAI_BASE_URL` or OpenAI. Naming one asks it even for the library's classes.
    print_prompt: write nothing, and give the prompts for the classes that the library lacks, or for all if it has all.

    A class that already has drawings in `out` is left alone.
    """
    folder, (info, classes), problems = Path(out), class_names(dataset, data), list[str]()
    lists = bundled_lists(info, classes) or library_lists(classes)
    if concepts:
        lists |= read_concepts(Path(concepts), classes, Stage(name="file"), problems)
    problems += [
        f"the family {entry.family!r} needs a name that a folder can have"
        for entry in lists.values()
        if entry.family and not re.fullmatch(r"\w[\w.]*", entry.family)
    ][:1]
    if problems:
        raise TideError(f"The concepts need fixing:{listed(problems, 100)}")
    # A family is drawn once, in a folder of its own name.
    classes = list(dict.fromkeys((label in lists and lists[label].family) or label for label in classes))
    lists = {(name := entry.family or label): entry.model_copy(update={"name": name}) for label, entry in lists.items()}
    kept = [label for label in classes if any((folder / label).glob("*.svg"))]
    wanted = [label for label in classes if label not in kept and (label not in lists or lists[label].concepts)]
    sources = {label: found for label in wanted if not language_model and (found := _in_library(lists.get(label)))}
    unknown = [label for label in wanted if label not in sources]
    if print_prompt:
        prompts = {
            label: drawing_prompt(entry.phrase, entry.concepts)
            if (entry := lists.get(label))
            else drawing_prompt(label.replace("_", " "), [])
            for label in unknown or wanted
        }
        return Drawn(folder, {}, prompts, kept, {})

    asked, failures = ask_concepts([label for label in unknown if label not in lists], language_model)
    lists |= asked
    answers = ask_drawings([lists[label] for label in unknown if label in lists], language_model)
    sources |= {label: [drawing.source for drawing in drawings] for label, drawings in answers.values.items()}
    files = {label: [folder / label / f"{n + 1}.svg" for n in range(len(found))] for label, found in sources.items()}
    for label, paths in files.items():
        for path, source in zip(paths, sources[label], strict=True):
            write_file(path, source)
    unasked = f"not in the library, and there is no language model ({SET_UP})"
    left = {label: (failures | answers.failures).get(label, unasked) for label in unknown if label not in sources}
    drawn = Drawn(folder, files, {}, kept, left)
    if left and not (files or kept):
        raise TideError(str(drawn).rpartition("\n")[0])
    return drawn


def _in_library(entry: ConceptList | None) -> list[bytes]:
    """The library's files with its parts under the list's names, if it has every one of the list's concepts."""
    if not (entry and (known := known_class(entry))):
        return []
    parts = known.parts_among(entry.concepts)
    if len(parts) < len(entry.concepts):
        return []
    sources = [path.read_text(encoding="utf-8") for path in known.drawings]
    for part in known.concepts:
        renamed = f' data-part="{parts[part]}"' if part in parts else ""
        sources = [source.replace(f' data-part="{part}"', renamed) for source in sources]
    return [source.encode() for source in sources if "data-part" in source]
