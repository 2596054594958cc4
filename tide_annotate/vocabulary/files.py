"""Concept files: YAML that maps each class to its concepts, or to its `phrase` and `concepts`.

An entry that also has `classes` is a family, and gives its concepts to each of them.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml

from tide_schema.format import ConceptList, Stage
from tide_schema.names import canonical, concept_name, fold, lookup, nearest

MAX_BYTES = 2_000_000
MAX_CONCEPTS = 64

# The comma, list comma and semicolon of Chinese and Japanese keyboards, which YAML takes for letters.
_WIDE_SEPARATORS = "\uff0c\u3001\uff1b"
_THE_REST = ["*"]
_FORM = "write `dog: [snout, ears, tail]`, or `dog: {phrase: pet dog, concepts: [snout, ears, tail]}`"


class _Malformed(Exception):
    pass


@dataclass(frozen=True)
class _Entry:
    name: str
    concepts: list[str]
    phrase: str | None
    classes: list[str] | None

    def list_for(self, label: str, source: Stage) -> ConceptList:
        if self.classes is None:
            return concept_list(label, self.concepts, source, self.phrase)
        family = canonical(self.name) or label
        return concept_list(label, self.concepts, source, self.phrase or family.replace("_", " "), family)


def concept_list(
    label: str, names: Iterable[str], source: Stage, phrase: str | None = None, family: str | None = None
) -> ConceptList:
    """A class's list, with the names tidied and each kept once."""
    concepts: dict[str, str] = {}
    for name in filter(None, map(concept_name, names)):
        concepts.setdefault(fold(name), name)
    phrase = " ".join((phrase or "").split()) or label.replace("_", " ")
    return ConceptList(name=label, phrase=phrase, concepts=list(concepts.values()), source=source, family=family)


def read_concepts(
    path: Path, classes: Collection[str], source: Stage, problems: list[str], *, only_these: bool = True
) -> dict[str, ConceptList]:
    """The file's lists for `classes`. What is wrong goes to `problems`, and so does any other class if `only_these`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _Malformed(f"larger than the limit of {MAX_BYTES:,} bytes")
        # Composed and not loaded, so that `no` and `007` stay text and a repeated class is seen.
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
        if not isinstance(root, yaml.MappingNode):
            raise _Malformed(f"not a mapping of classes to concepts; {_FORM}")
    except yaml.reader.ReaderError:
        problems.append(f"{path}: not UTF-8 text; open it in an editor and save it as UTF-8")
        return {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = 'put "*" in quotes' if error.context == "while scanning an alias" else "use plain spaces and no tabs"
        problems.append(f"{path}{line}: not YAML: {error.problem}; {cure}, and {_FORM}")
        return {}
    except (OSError, RecursionError, _Malformed) as error:
        problems.append(f"{path}: {' '.join(str(error).split())}")
        return {}

    lists: dict[str, ConceptList] = {}
    families: dict[str, _Entry] = {}
    for key, value in root.value:
        try:
            entry = _entry(_text(key), value)
            if entry.classes is not None and families.setdefault(fold(entry.name), entry) is not entry:
                raise _Malformed(f"the family {entry.name!r} is listed twice; merge its lists")
            if entry.classes == _THE_REST and any(e.classes == _THE_REST for e in families.values() if e is not entry):
                raise _Malformed('two families have the classes "*"; only one can take the rest')
            for name in [entry.name] if entry.classes is None else [] if entry.classes == _THE_REST else entry.classes:
                if (label := lookup(name, classes)) is None:
                    if only_these:
                        raise _Malformed(f"the dataset has no class {name!r}{nearest(name, classes)}")
                elif label in lists:
                    raise _Malformed(f"the class {label!r} is listed twice; merge its lists")
                else:
                    lists[label] = entry.list_for(label, source)
        except _Malformed as error:
            problems.append(f"{path}, line {key.start_mark.line + 1}: {error}")
    for entry in families.values():
        if entry.classes == _THE_REST:
            lists |= {label: entry.list_for(label, source) for label in classes if label not in lists}
    return lists


def concept_line(label: str, entry: ConceptList | None) -> str:
    """A class's line in a concept file."""
    value = {"phrase": entry.phrase, "concepts": entry.concepts} if entry else []
    text = yaml.safe_dump({label: value}, default_flow_style=True, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return text.strip()[1:-1]


def _entry(name: str, node: yaml.Node) -> _Entry:
    phrase = classes = None
    if isinstance(node, yaml.MappingNode):
        members = {fold(_text(key)): value for key, value in node.value}
        if members.keys() - {"phrase", "classes"} != {"concepts"} or len(members) < len(node.value):
            raise _Malformed(f"{name!r} needs `concepts` once, and may have `phrase` and `classes`; {_FORM}")
        phrase, node = _text(members["phrase"]) if "phrase" in members else None, members["concepts"]
        if "classes" in members and not (classes := [word.strip() for word in _names(members["classes"]) if word]):
            raise _Malformed(f'the family {name!r} has no classes; list them, or write "*" for all the rest')
    if len(concepts := _names(node)) > MAX_CONCEPTS:
        raise _Malformed(f"{name!r} has more than the limit of {MAX_CONCEPTS} concepts")
    return _Entry(name, concepts, phrase, classes)


def _names(node: yaml.Node) -> list[str]:
    if isinstance(node, yaml.SequenceNode):
        return [name for item in node.value for name in re.split(f"[{_WIDE_SEPARATORS}]", _text(item))]
    return [] if _text(node) in ("~", "null") else re.split(f"[,;{_WIDE_SEPARATORS}]", _text(node))


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _Malformed(f"a list or mapping stands where a name should; {_FORM}")
    return str(node.value)
