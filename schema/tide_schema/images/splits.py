"""Tell from their names which folders, or splits of a Hub dataset, are for training, validation and testing."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from tide_schema.errors import TideError
from tide_schema.format.records import Split
from tide_schema.names import canonical

Place = tuple[str, ...]
"""A folder's path below the dataset's root."""

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "eval", "evaluate", "evaluation", "holdout", "heldout"), "test"),
}
"""The words that name a split."""

_FILLER = "images?|imgs?|pics|pictures|data|dataset|sets?|splits?|files|folder|samples|[ab]"
_SPLIT_WORD = re.compile(f"({'|'.join(SPLITS)})(?:{_FILLER})?")


class _Name(NamedTuple):
    """The splits that a name's words speak of, and its other words: `Test_Hard_Images` is test and `hard`."""

    splits: frozenset[Split]
    rest: str

    @property
    def plain(self) -> bool:
        """Whether it names a split and nothing else. `test_tube` does not."""
        return bool(self.splits) and not self.rest


@lru_cache(maxsize=4096)
def _read(name: str) -> _Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=hold|held)[\W_]+(?=out)|(?<=cross)[\W_]+(?=val)", "", spaced))
    splits = frozenset(SPLITS[found[1]] for word in words if (found := _SPLIT_WORD.fullmatch(word)))
    rest = [word for word in words if not _SPLIT_WORD.fullmatch(word) and not re.fullmatch(_FILLER, word)]
    return _Name(splits, "_".join(rest))


def split_of(name: str) -> Split | None:
    """The split that a name speaks of, as `Test`, `test_hard` and `eval` all do of the test split."""
    splits = _read(name).splits
    order: tuple[Split, ...] = ("test", "train", "val")
    return next((split for split in order if split in splits), None)


class FolderSplit(NamedTuple):
    """The `levels` of a place that name splits, the `split` of its images, and what stands for that in their keys."""

    levels: list[int]
    split: Split
    key: str


def folder_splits(places: Collection[Place]) -> dict[Place, FolderSplit]:
    """The split of each folder of images that is in one. A layout that could hide a test split is refused."""
    children: dict[Place, set[str]] = defaultdict(set)
    for place in places:
        for level, name in enumerate(place):
            children[place[:level]].add(name)
    # A `train` is a class everywhere if it stands beside `car` or `bus` anywhere.
    of_classes = {parent for parent in {place[:-1] for place in places} if not _all_splits(children[parent])}
    classes = {canonical(name) for parent in of_classes for name in children[parent]}

    found = {}
    for place in places:
        levels: list[int] = []
        for level, name in enumerate(place):
            if not split_of(name):
                continue
            siblings = children[place[:level]]
            if level < len(place) - 1:
                may_be_split = any(_read(other).plain or split_of(other) == "test" for other in siblings)
                may_be_split |= _all_splits(siblings) or (level - 1 in levels and name == place[level - 1])
            else:
                may_be_split = canonical(name) not in classes or (not levels and _hides_tests(name, siblings))
            if may_be_split:
                _check_split(place[: level + 1], siblings)
                levels.append(level)
        if levels:
            # A folder that wraps the whole dataset, such as `training_data`, yields to the splits inside it.
            inner = [n for n in levels if any(len(children[place[:up]]) > 1 for up in range(n + 1))] or levels
            level = max(inner, key=lambda n: (split_of(place[n]) == "test", len(children[place[:n]]) > 1, n))
            if split := split_of(place[level]):
                shared = sum(split_of(name) == split for name in children[place[:level]]) > 1
                found[place] = FolderSplit(levels, split, canonical(place[level]) if shared else split)
    return found


def _all_splits(names: Collection[str]) -> bool:
    """Whether these sibling folders read as splits. `bullet_train` and `steam_train` alone do not."""
    splits = set(map(split_of, names))
    return None not in splits and (len(splits) > 1 or all(_read(name).plain for name in names))


def _hides_tests(name: str, classes: Collection[str]) -> bool:
    """Whether a folder among the classes is `test`, or `dog_test` beside `dog`."""
    return split_of(name) == "test" and (_read(name).plain or _read(name).rest in map(canonical, classes))


def _check_split(place: Place, siblings: Collection[str]) -> None:
    path = "/".join(place)
    if others := sorted(name for name in siblings if not split_of(name)):
        raise TideError(
            f"{path!r} looks like a split, but {others[0]!r} beside it does not. "
            "Keep only train, val and test at that level, or rename the folder if it is no split."
        )
    if len(siblings) > 1 and {"train", "test"} <= _read(place[-1]).splits:
        raise TideError(f"{path!r} names both a training and a test split. Rename it to the one that it is.")
    trained = {_read(name).rest: name for name in sorted(siblings) if split_of(name) == "train"}
    if len(trained) > 1:
        first, second, *_ = trained.values()
        raise TideError(
            f"{first!r} and {second!r} are both training splits, and may be different domains or classes. "
            "Give the split a level of its own, as in <domain>/train/<class>/<image>."
        )
