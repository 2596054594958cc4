"""Read sets and models from the Hugging Face Hub, and say in plain words why a request failed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tide_schema.errors import TideError
from tide_schema.runtime.console import disk_fault

CARD = "README.md"
REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")
TIMEOUT = 10
"""Seconds to wait for the Hub's first answer."""

LOG_IN = "Run `hf auth login`, or set HF_TOKEN"
NOUNS = {"dataset": "set", "model": "model"}


class NotOnHub(TideError):
    """The repo does not exist, or the token may not see it."""


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repo. Calling it with a path gives that file, from the cache or else downloaded."""

    repo: str
    repo_type: str
    commit: str
    folder: Path

    def __call__(self, path: str) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import RemoteEntryNotFoundError

        known = try_to_load_from_cache(self.repo, path, revision=self.commit, repo_type=self.repo_type)
        if known is None:
            with downloading(self.repo, self.repo_type), suppress(RemoteEntryNotFoundError):
                hf_hub_download(self.repo, path, revision=self.commit, repo_type=self.repo_type)
        return self.folder / path


def open_snapshot(ref: str | Path, repo_type: str, marker: str) -> Snapshot:
    """Pin `USER/REPO[@VERSION]`, which is no local path, to a commit that has the top-level file `marker`.

    If the Hub cannot be reached, that is the commit that the name last stood for on this machine.
    """
    noun = NOUNS[repo_type]
    repo, at, revision = str(ref).partition("@")
    if not isinstance(ref, str) or not REPO_ID.fullmatch(repo) or (at and not re.fullmatch(r"\w[\w.-]*", revision)):
        raise TideError(f"There is no {noun} at {ref}. Give a folder, USER/REPO or USER/REPO@VERSION.")
    if not at and Path(repo).parent.is_dir():
        raise TideError(
            f"There is no {noun} at {ref}: the folder {Path(repo).parent} has no {Path(repo).name}. "
            f"If you mean a repo on the Hub, write {ref}@main."
        )

    from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    revision = revision or "main"
    try:
        with downloading(repo, repo_type, revision):
            if not isinstance(try_to_load_from_cache(repo, marker, revision=revision, repo_type=repo_type), str):
                # This fails at once, where a download would go on trying for half a minute.
                HfApi().repo_info(repo, repo_type=repo_type, revision=revision, timeout=TIMEOUT)
            with suppress(RemoteEntryNotFoundError):
                folder = Path(hf_hub_download(repo, marker, revision=revision, repo_type=repo_type)).parent
                return Snapshot(repo, repo_type, folder.name, folder)
    except TideError as error:
        if at:
            raise
        raise TideError(f"There is no folder {ref}. {error}") from error
    raise TideError(f"{ref} on the Hub is not a TIDE {noun}: it has no {marker}.")


def model_folder(ref: str | Path, files: Sequence[str]) -> Path:
    """The local folder of a model: `ref` itself if it exists, else a copy of `USER/REPO[@COMMIT]` from the Hub.

    Only `files` are downloaded, all from one commit, and nothing is unless the repo has the first of them.
    """
    if Path(ref).exists():
        return Path(ref)
    snapshot = open_snapshot(ref, "model", files[0])
    for path in files:
        snapshot(path)
    return snapshot.folder


def in_order(tags: Iterable[str]) -> list[str]:
    """Those of the tags that are versions, oldest first."""
    return sorted(filter(VERSION.fullmatch, tags), key=lambda version: [*map(int, version.split("."))])


@contextmanager
def explained(repo: str, repo_type: str, revision: str = "main", *, sending: bool = False) -> Iterator[None]:
    """Turn the failure of a request about `repo` into a `TideError`."""
    try:
        yield
    except TideError:
        raise
    except Exception as error:
        # The client wraps the failures of uploads and downloads in errors of its own.
        cause: BaseException | None = error
        while cause:
            if told := _explanation(cause, repo, repo_type, revision):
                raise told from error
            cause = cause.__cause__
        # Such as a card with an unknown licence, or a failed Xet upload.
        if sending and isinstance(error, ValueError | RuntimeError):
            raise TideError(f"The Hub did not take the push to {repo}: {error}") from error
        raise


@contextmanager
def downloading(repo: str, repo_type: str = "model", revision: str = "main") -> Iterator[None]:
    """Turn any failure to download from `repo` into a `TideError` that gives the cause and the cure."""
    try:
        with explained(repo, repo_type, revision):
            yield
    # Xet, the Hub's default transport, reports a 429, a 503 and a dropped connection alike as a RuntimeError.
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise TideError(
            f"Could not download {repo} from the Hub ({cause}). Check the connection and run the command again."
        ) from error


def _explanation(error: BaseException, repo: str, repo_type: str, revision: str) -> TideError | None:
    from huggingface_hub import HfApi, errors

    if fault := disk_fault(error):
        return TideError(fault)
    if isinstance(error, errors.HFValidationError):
        return TideError(f"{repo} is not a valid name on the Hub. {error}")
    if isinstance(error, errors.RevisionNotFoundError):
        with explained(repo, repo_type):
            versions = in_order(tag.name for tag in HfApi().list_repo_refs(repo, repo_type=repo_type).tags)
        return TideError(f"{repo} has no version {revision}. It has: {', '.join(versions) or 'no versions'}.")
    if isinstance(error, errors.GatedRepoError):
        return TideError(f"{repo} is gated. Ask for access on its page on the Hub. {LOG_IN}.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return NotOnHub(f"The Hub has no {repo_type} {repo}, or it is private. Check the name. {LOG_IN}, if it is.")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        changed = f"Someone else changed {repo} meanwhile. Run the command again."
        said = (error.server_message or error.response.reason_phrase).rstrip(".")
        messages = {
            401: f"The Hub did not accept your token. {LOG_IN}.",
            403: f"The Hub denied access to {repo} (403: {said}). Use a token that has the right to it; "
            f"to push, one that may write to {repo.partition('/')[0]}.",
            409: changed,
            412: changed,
            429: "The Hub is limiting your requests (429). Wait a few minutes and run the command again.",
        }
        again = " Run the command again later." if status >= 500 else ""
        return TideError(messages.get(status, f"The Hub refused a request about {repo} ({status}: {said}).{again}"))
    if isinstance(error, errors.OfflineModeIsEnabled):
        return TideError(f"This needs {repo} on the Hub, and HF_HUB_OFFLINE is set. Unset it and try again.")
    if isinstance(error, errors.HTTPError | errors.FileMetadataError | ConnectionError):
        return TideError(
            f"Could not reach {repo} on the Hub ({str(error).rstrip('.') or type(error).__name__}). "
            "Check the connection and run the command again."
        )
    return None
