"""Name, rename and remove parts, and group classes into families, in the concept file beside the marks.

Each change is made in steps that all leave files which a build can read, in case the program is killed between them.
"""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from tide_annotate.marking.workspace import CONCEPT_FILE, Workspace
from tide_annotate.vocabulary.families import families_in
from tide_annotate.vocabulary.files import concept_list, read_concepts
from tide_schema.errors import TideError, listed
from tide_schema.format import ConceptList, Stage
from tide_schema.names import canonical, concept_name, fold, lookup
from tide_schema.runtime import writing

_SOURCE = Stage(name="file", made_by="user")
_HEADER = "# The parts named in `tide-annotate mark`, which rewrites this file. Give it to `build --concepts`.\n"

Lists = Mapping[str, ConceptList]


def change_part(workspace: Workspace, label: str, old: str | None, new: str | None) -> None:
    """Rename a part of a class and its family. With no `old` name it is added, and with no `new` one removed."""
    with workspace.lock:
        entry, members = workspace.entry(label), workspace.members(label)
        if old is not None and old not in entry.concepts:
            raise TideError(f"{label!r} has no part {old!r}.")
        if new is not None:
            new = concept_name(new)
            if not any(map(str.isalnum, new)) or set(new) & set(",;/:\uff0c\u3001\uff1b"):
                raise TideError("Give one name for the part, with no comma, semicolon, colon or slash in it.")
            if lookup(new, [name for name in entry.concepts if name != old]):
                raise TideError(f"There is already a part named {new!r}.")

        def lists(names: Sequence[str | None]) -> Lists:
            return {m: concept_list(m, filter(None, names), _SOURCE, entry.phrase, entry.family) for m in members}

        final = lists([new if name == old else name for name in entry.concepts] if old else [*entry.concepts, new])
        _check(workspace, final)
        if new:
            _write(workspace, lists([*entry.concepts, new]))
        workspace.folder.move_part(members, old, new, entry.concepts)
        _write(workspace, final)


def change_family(workspace: Workspace, label: str, name: str, classes: Sequence[str]) -> None:
    """Make `label` and `classes` a family with all of their parts. A class that leaves a family keeps its parts."""
    with workspace.lock:
        members, before = sorted({label, *classes}), workspace.members(label)
        names = [concept for member in members for concept in workspace.entry(member).concepts]
        if taken := [m for m in members if workspace.entry(m).family and m not in before]:
            raise TideError(f"{taken[0]!r} is in another family. Take it out of that one first.")
        changed = {member: concept_list(member, workspace.entry(member).concepts, _SOURCE) for member in before}
        if len(members) > 1:
            others = {workspace.entry(c).family or c for c in workspace.classes if c not in (*members, *before)}
            if not any(map(str.isalnum, name)) or fold(name) in map(fold, [*others, *set(before) - set(members)]):
                raise TideError("Give the family a name that no class outside it, and no other family, has.")
            changed |= {member: concept_list(member, names, _SOURCE, name, canonical(name)) for member in members}
        _check(workspace, changed)
        _write(workspace, changed)


def _check(workspace: Workspace, changed: Lists) -> None:
    """Refuse lists that the builder would, for their length or for marks that the page cannot edit."""
    with tempfile.TemporaryDirectory() as folder:
        (trial := Path(folder, CONCEPT_FILE)).write_bytes(_text(workspace, changed))
        workspace.sources([], trial)


def _write(workspace: Workspace, changed: Lists) -> None:
    text = _text(workspace, changed)
    with writing(workspace.folder.path / CONCEPT_FILE, durable=True) as file:
        file.write(text)
    workspace.lists, workspace.edited = workspace.lists | dict(changed), time.monotonic()


def _text(workspace: Workspace, changed: Lists) -> bytes:
    """The concept file as it is now, with some classes' lists replaced."""
    problems: list[str] = []
    lists = read_concepts(path, workspace.classes, _SOURCE, problems) if (path := workspace.concept_file) else {}
    if problems:
        raise TideError(f"The concept file needs fixing:{listed(problems)}")
    lists |= changed
    families, entries = families_in(lists), {}
    for label, entry in sorted(lists.items()):
        classes = {"classes": families[entry.family]} if entry.family else {}
        entries[entry.family or label] = {"phrase": entry.phrase, **classes, "concepts": entry.concepts}
    return (_HEADER + yaml.safe_dump(entries, default_flow_style=None, sort_keys=False, allow_unicode=True)).encode()
