"""What pushing a set and pushing a model share: who can see the repo, what may be sent, and the single commit."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, constants, get_token
from huggingface_hub.utils import validate_repo_id

from tide_schema.errors import TideError
from tide_schema.hub.snapshots import CARD, LOG_IN, NOUNS, REPO_ID, TIMEOUT, NotOnHub, downloading, explained, in_order

Visibility = Literal["private", "public"]

_LOCAL = re.compile(r"""(^|[\s'"=])(/[^/\s]+/|~/|\.\.?/|[A-Za-z]:[\\/]|\\\\\w|file://)|://[^/\s]*@""")
_KEYS = ("HF_TOKEN", "OPENAI_API_KEY")
_SHORTEST_KEY = 16
"""A local server takes any word as its key, and such a word may well be a concept."""


@dataclass(frozen=True)
class Pushed:
    """What a push sent, or in a dry run would send. `ref` opens it; `commit` and `visibility` are None in a dry run."""

    ref: str
    paths: list[str]
    commit: str | None = None
    visibility: Visibility | None = None
    url: str | None = None
    changed: bool = False
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.commit is None:
            lines = [f"Would send {len(self.paths):,} files as {self.ref}:", *self.paths]
        else:
            done = f"Published {self.ref}" if self.changed else f"{self.ref} is already published; nothing changed"
            lines = [f"{done}. The repo is {self.visibility}.", f"{self.url} at commit {self.commit}"]
        return "\n".join([*lines, *self.notes])


def check_repo_id(repo: str) -> None:
    """Refuse what is not `USER/REPO`."""
    if not REPO_ID.fullmatch(repo):
        raise TideError(f"{repo!r} is not a Hub repo id. Write it as USER/REPO, with no address or @VERSION.")
    with explained(repo, "dataset"):
        validate_repo_id(repo)


def files_in(folder: Path) -> list[str]:
    """The paths of the files that have been gathered for sending."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def check_nothing_local(folder: Path) -> None:
    """Refuse metadata that holds a local path, an address with a login, or one of this machine's keys."""
    keys = [key for name in _KEYS if len(key := os.environ.get(name, "")) >= _SHORTEST_KEY]
    for file in sorted(folder.glob("*.json")):
        for place, text in _texts(json.loads(file.read_bytes())):
            if _LOCAL.search(text) or any(key in text for key in keys):
                raise TideError(
                    f"Nothing was sent: {place.lstrip('.')} in {file.name} holds a local path or a key. "
                    "Make the files again without it."
                )


def _texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(member, f"{place}.{name}")


class Destination:
    """A repo that may be pushed to: new, empty, or with the file `marker`; and not public unless `public`.

    Making one only reads. `versions` lists the published versions, oldest first.
    """

    def __init__(self, repo: str, repo_type: str, marker: str, *, public: bool) -> None:
        if not get_token():
            raise TideError(f"Pushing needs a Hugging Face token with write access. {LOG_IN}.")
        self.repo, self._type, self._marker, self._public = repo, repo_type, marker, public
        self._api = HfApi()
        self.head: str | None = None
        self.visibility: Visibility = "public" if public else "private"
        self.license: str | None = None
        self.occupied = False
        self.versions: list[str] = []
        with suppress(NotOnHub):
            self._inspect()

    def resolve(self, revision: str) -> str:
        """The commit that a version or a branch stands for."""
        return str(self._info(revision).sha)

    def files(self, commit: str) -> set[str]:
        """The paths at a commit."""
        return {file.rfilename for file in self._info(commit).siblings or []}

    def read(self, path: str, revision: str | None = None) -> bytes:
        """A file at a commit, by default the newest of the main branch."""
        with downloading(self.repo, self._type):
            local = self._api.hf_hub_download(self.repo, path, repo_type=self._type, revision=revision or self.head)
        return Path(local).read_bytes()

    def refusal(self, holds: str) -> TideError:
        """The error for a repo that is in use for something else."""
        return TideError(
            f"{self.repo} holds something other than a TIDE {NOUNS[self._type]} ({holds}), and is left as it is. "
            "Choose a new or empty repo."
        )

    def commit(self, folder: Path, message: str, ours: Callable[[str], bool], branch: str = "main") -> str:
        """Send all of `folder` in one commit, which removes every other path that is `ours`. Returns its id."""
        paths = files_in(folder)
        with explained(self.repo, self._type, sending=True):
            if self.head is None:
                self._create()
            parent = self.head or ""
            if branch != "main":
                self._api.create_branch(self.repo, branch=branch, repo_type=self._type, exist_ok=True)
                parent = self.resolve(branch)
            stale = sorted(filter(ours, self.files(parent).difference(paths)))
            operations: list[Any] = [CommitOperationAdd(path, folder / path) for path in paths]
            operations += [CommitOperationDelete(path, is_folder=False) for path in stale]
            commit = self._api.create_commit(
                self.repo,
                operations,
                commit_message=message,
                repo_type=self._type,
                revision=branch,
                parent_commit=parent,
            ).oid
        # The client silently leaves out what the repo's .gitignore names.
        if missing := set(paths) - self.files(commit):
            raise TideError(f"The Hub left out {min(missing)}. Remove the repo's .gitignore and push again.")
        return commit

    def tag(self, commit: str, version: str) -> None:
        """Give a commit a version that no commit has."""
        with explained(self.repo, self._type):
            self._api.create_tag(self.repo, tag=version, revision=commit, repo_type=self._type)

    def pushed(self, ref: str, paths: list[str], commit: str, *, changed: bool, notes: tuple[str, ...] = ()) -> Pushed:
        """The result to report."""
        if self._public and self.visibility == "private":
            notes = (*notes, "--public does not open a private repo and its history. Do that in its settings.")
        url = f"{self._api.endpoint}/{constants.REPO_TYPES_URL_PREFIXES.get(self._type, '')}{self.repo}"
        return Pushed(ref, paths, commit, self.visibility, url, changed, notes)

    def _info(self, revision: str | None = None) -> Any:
        with explained(self.repo, self._type):
            return self._api.repo_info(self.repo, repo_type=self._type, revision=revision, timeout=TIMEOUT)

    def _create(self) -> None:
        self._api.create_repo(self.repo, repo_type=self._type, private=not self._public, exist_ok=True)
        # `private` is ignored if the repo has appeared meanwhile.
        self._inspect()
        if self.occupied:
            raise TideError(f"Someone else pushed to {self.repo} meanwhile. Run the command again.")

    def _inspect(self) -> None:
        info = self._info()
        self.head, self.visibility = info.sha, "private" if info.private else "public"
        if not info.private and not self._public:
            raise TideError(f"{self.repo} is public. Add --public to publish there, or choose another repo.")
        files = {file.rfilename for file in info.siblings or []} - {".gitattributes"}
        self.occupied = self._marker in files
        if CARD in files:
            with suppress(yaml.YAMLError):
                card = RepoCard(self.read(CARD).decode(errors="replace"), ignore_metadata_errors=True)
                self.license = stated if isinstance(stated := card.data.get("license"), str) else None
                # A repo made on the website starts with a card that states only its licence.
                files -= set() if card.text.strip() else {CARD}
        if files and not self.occupied:
            raise self.refusal(min(files))
        with explained(self.repo, self._type):
            self.versions = in_order(tag.name for tag in self._api.list_repo_refs(self.repo, repo_type=self._type).tags)
