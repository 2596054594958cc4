"""Read each image once before any model does: identify it, or set it aside as unreadable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from tide_schema.errors import TideError, listed
from tide_schema.format import ImageRecord, Skipped
from tide_schema.images import ImageFile, Listing, UnreadableImage
from tide_schema.names import lookup
from tide_schema.runtime import map_ahead, progress

Item = tuple[ImageFile, ImageRecord]

_TASK = 32


@dataclass(frozen=True)
class Survey:
    """The readable images by class and domain, each group in key order, and the files left out."""

    groups: dict[tuple[str, str], list[Item]]
    skipped: list[Skipped]

    @property
    def duplicates(self) -> list[list[str]]:
        """The keys of identical files that have different classes or domains."""
        copies = defaultdict(list)
        for _, record in chain(*self.groups.values()):
            copies[record.sha256].append(record)
        return [sorted(r.key for r in same) for same in copies.values() if len({(r.label, r.domain) for r in same}) > 1]


def chosen_domains(listing: Listing, names: Sequence[str]) -> list[str]:
    """The named domains as the dataset spells them; all of them if none is named."""
    known = listing.domains
    for name in names:
        if lookup(name, known) is None:
            raise TideError(f"The dataset has no domain {name!r}. It has: {', '.join(known)}.")
    return [domain for domain in known if not names or any(lookup(name, known) == domain for name in names)]


def survey(listing: Listing, domains: Sequence[str], limit: int | None) -> Survey:
    """Identify the images of `domains`: all, or the first `limit` readable ones of each class and domain."""
    if limit is not None and limit < 1:
        raise TideError("--limit must be at least 1.")
    files = defaultdict(list)
    for file in listing.files:
        if file.domain in domains:
            files[file.label, file.domain].append(file)
    if limit:
        tasks = [_splits_in_turn(group) for group in files.values()]
    else:
        tasks = [group[at : at + _TASK] for group in files.values() for at in range(0, len(group), _TASK)]

    groups, skipped = defaultdict(list), list(listing.strays)
    with progress("Reading images", sum(min(len(task), limit or _TASK) for task in tasks)) as advance:
        for items, unreadable in map_ahead(lambda task: _identify(task, limit), tasks):
            for file, record in items:
                groups[file.label, file.domain].append((file, record))
            skipped += unreadable
            advance(len(items))
    if not groups:
        raise TideError(f"No image could be read:{listed([f'{entry.key}: {entry.reason}' for entry in skipped])}")
    in_order = {group: sorted(groups[group], key=lambda item: item[0].key) for group in sorted(groups)}
    return Survey(in_order, sorted(skipped, key=lambda entry: entry.key))


def _splits_in_turn(files: list[ImageFile]) -> list[ImageFile]:
    """One of each split in turn, training first, so that a limit leaves some of each."""
    splits = [[file for file in files if file.split == split] for split in (None, "train", "test", "val")]
    return [file for file in chain(*zip_longest(*splits)) if file]


def _identify(files: list[ImageFile], limit: int | None) -> tuple[list[Item], list[Skipped]]:
    items: list[Item] = []
    skipped = []
    for file in files:
        if len(items) == limit:
            break
        try:
            items.append((file, file.record()))
        except UnreadableImage as error:
            skipped.append(Skipped(key=file.key, reason=str(error)))
    return items, skipped
