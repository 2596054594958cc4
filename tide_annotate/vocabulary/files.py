"""Concept files: YAML that maps each class to its concepts, or to its `phrase` and `concepts`."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import yaml

from tide_schema.format import ConceptList, Stage
from tide_schema.names import concept_name, fold, lookup, nearest

MAX_BYTES = 2_000_000
MAX_CONCEPTS = 64

# The comma, list comma and semicolon of Chinese and Japanese keyboards, which YAML takes for letters.
_WIDE_SEPARATORS = "\uff0c\u3001\uff1b"
_FORM = "write `dog: [snout, ears, tail]`, or `dog: {phrase: pet dog, concepts: [snout, ears, tail]}`"


class _Malformed(Exception):
    pass


def concept_list(label: str, names: Iterable[str], source: Stage, phrase: str | None = None) -> ConceptList:
    """A class's list, with the names tidied and each kept once."""
    concepts: dict[str, str] = {}
    for name in filter(None, map(concept_name, names)):
        concepts.setdefault(fold(name), name)
    phrase = " ".join((phrase or "").split()) or label.replace("_", " ")
    return ConceptList(name=label, phrase=phrase, concepts=list(concepts.values()), source=source)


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
        problems.append(f"{path}{line}: not YAML: {error.problem}; use plain spaces and no tabs, and {_FORM}")
        return {}
    except (OSError, RecursionError, _Malformed) as error:
        problems.append(f"{path}: {' '.join(str(error).split())}")
        return {}

    lists: dict[str, ConceptList] = {}
    for key, value in root.value:
        try:
            name = _text(key)
            if (label := lookup(name, classes)) is None:
                if only_these:
                    raise _Malformed(f"the dataset has no class {name!r}{nearest(name, classes)}")
            elif label in lists:
                raise _Malformed(f"the class {label!r} is listed twice; merge its lists")
            else:
                lists[label] = _entry(label, value, source)
        except _Malformed as error:
            problems.append(f"{path}, line {key.start_mark.line + 1}: {error}")
    return lists


def concept_line(label: str, entry: ConceptList | None) -> str:
    """A class's line in a concept file."""
    value = {"phrase": entry.phrase, "concepts": entry.concepts} if entry else []
    text = yaml.safe_dump({label: value}, default_flow_style=True, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return text.strip()[1:-1]


def _entry(label: str, node: yaml.Node, source: Stage) -> ConceptList:
    phrase = None
    if isinstance(node, yaml.MappingNode):
        members = {fold(_text(key)): value for key, value in node.value}
        if members.keys() - {"phrase"} != {"concepts"} or len(members) < len(node.value):
            raise _Malformed(f"{label!r} needs `concepts` once and may have `phrase`; {_FORM}")
        phrase, node = _text(members["phrase"]) if "phrase" in members else None, members["concepts"]
    if isinstance(node, yaml.SequenceNode):
        names = [name for item in node.value for name in re.split(f"[{_WIDE_SEPARATORS}]", _text(item))]
    else:
        names = [] if _text(node) in ("~", "null") else re.split(f"[,;{_WIDE_SEPARATORS}]", _text(node))
    if len(names) > MAX_CONCEPTS:
        raise _Malformed(f"{label!r} has more than the limit of {MAX_CONCEPTS} concepts")
    return concept_list(label, names, source, phrase)


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _Malformed(f"a list or mapping stands where a name should; {_FORM}")
    return str(node.value)
