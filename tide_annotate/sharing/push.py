"""`push`: publish a set on the Hugging Face Hub as a version that never changes."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tide_cards import dataset_card
from tide_schema.errors import FormatError, TideError
from tide_schema.format import AnnotationSet, Manifest, layout, open_set, parse_manifest, validate
from tide_schema.hub import VERSION, Destination, Pushed, check_nothing_local, check_repo_id, files_in, in_order

OLDER_BRANCH = "older-versions"
"""Takes a version that is lower than one already published, so that the main branch is always the highest."""


def push(
    annotations: str | Path | AnnotationSet,
    repo: str,
    *,
    version: str,
    public: bool = False,
    license: str | None = None,
    own_pictures: bool = False,
    dry_run: bool = False,
) -> Pushed:
    """Validate a set, send it to the dataset repo `repo` in one commit, and tag that commit `version`.

    The set on disk is left as it is. The same content under the same version is a no-op; other content is refused.

    public: create the repo public, or allow one that is.
    license: the annotations' licence, as a Hub id. By default the one that the repo states, else `cc-by-4.0`.
    own_pictures: also send the pictures of the user's own exemplars.
    dry_run: validate and list the paths, with no request to the Hub.
    """
    check_repo_id(repo)
    if not VERSION.fullmatch(version):
        raise TideError(f"{version!r} is not a version. Write three numbers, as in --version 1.0.0.")
    if license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", license := license.lower()):
        raise TideError(f"{license!r} is not a Hub licence id. Write one such as cc-by-4.0 or cc-by-nc-4.0.")
    found, ref = open_set(annotations), f"{repo}@{version}"
    entries = found.manifest.files
    withheld = [path for path, entry in entries.items() if entry.private and not own_pictures]
    data = [path for path in entries if path not in withheld and found.files.has(path)]
    notes = ["Your own exemplar pictures are left out; --own-pictures sends them."] * bool(withheld)

    if dry_run:
        with _gathered(found, data, repo, version, license or found.manifest.license) as folder:
            return Pushed(ref, files_in(folder), notes=tuple(notes))

    destination = Destination(repo, "dataset", layout.MANIFEST, public=public)
    on_main = _manifest(destination) if destination.occupied else None
    if version in destination.versions:
        commit = destination.resolve(version)
        _check_same(destination, commit, ref, found.manifest, data, license)
        validate(found)
        return destination.pushed(ref, [], commit, changed=False)

    # A set that has been published keeps its licence; a new build takes its repo's.
    license = license or (None if found.manifest.version else destination.license) or found.manifest.license
    notes.append(f"The annotations' licence is {license}.")
    highest = in_order([*destination.versions, version])[-1]
    if highest != version:
        notes.append(f"{repo} with no version still gives {on_main and on_main.version}.")
    with _gathered(found, data, repo, version, license) as folder:
        commit = destination.commit(
            folder,
            f"Publish version {version}",
            ours=lambda path: path.partition("/")[0] in layout.TOP_LEVEL or bool(on_main and path in on_main.files),
            branch="main" if highest == version else OLDER_BRANCH,
        )
        destination.tag(commit, version)
        return destination.pushed(ref, files_in(folder), commit, changed=True, notes=tuple(notes))


@contextmanager
def _gathered(found: AnnotationSet, data: list[str], repo: str, version: str, license: str) -> Iterator[Path]:
    """A validated copy of exactly what is to be sent, which a build running meanwhile cannot change."""
    with tempfile.TemporaryDirectory(prefix="tide-push-") as name:
        folder = Path(name)
        for path in data:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found.files.verified(path), folder / path)
        manifest = json.loads(found.files.fetch(layout.MANIFEST).read_bytes())
        text = json.dumps(manifest | {"version": version, "license": license}, indent=1, ensure_ascii=False)
        (folder / layout.MANIFEST).write_bytes(text.encode() + b"\n")
        (folder / layout.CARD).write_bytes(dataset_card(open_set(folder), repo).encode())
        check_nothing_local(folder)
        validate(folder)
        yield folder


def _manifest(destination: Destination, commit: str | None = None) -> Manifest:
    try:
        return parse_manifest(destination.read(layout.MANIFEST, commit))
    except FormatError as error:
        raise destination.refusal(error.args[1].rstrip(".")) from error


def _check_same(
    destination: Destination, commit: str, ref: str, manifest: Manifest, data: list[str], license: str | None
) -> None:
    """Refuse a push that would change the version published at `commit`."""
    there = destination.files(commit)
    published = _manifest(destination, commit) if layout.MANIFEST in there else None
    if published is None or published.content_id != manifest.content_id:
        difference = "other content"
    elif license not in (None, published.license):
        difference = f"the licence {published.license}"
    elif there.intersection(manifest.files) != set(data):
        difference = f"your own pictures {'included' if there.issuperset(data) else 'left out'}"
    else:
        return
    raise TideError(
        f"{ref} is already published, with {difference}, and a version never changes. "
        f"Choose a new --version; the highest so far is {destination.versions[-1]}."
    )
