"""The cache, replacing a folder, and what is said about a full or read-only disk."""

import errno
import logging
import os
from pathlib import Path

import pytest

from tide_schema.runtime import (
    cache_folder,
    mark_used,
    remember_images,
    remembered_images,
    replacing,
    run_command,
    trim_cache,
    writing,
)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def failing(code):
    def fail(path, *args, **kwargs):
        raise OSError(code, os.strerror(code), str(path))

    return fail


def said(app, monkeypatch):
    monkeypatch.setattr("tide_schema.runtime.console.log", logging.Logger("unused"))
    with pytest.raises(SystemExit) as stopped:
        run_command(app, "annotate")
    return stopped.value.code


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
@pytest.mark.parametrize("call", ["mkdir", "open"])
def test_a_cache_that_cannot_be_written_gives_one_warning(cache, tmp_path, monkeypatch, caplog, code, call):
    monkeypatch.setattr(Path, call, failing(code))
    remember_images("a", tmp_path)
    remember_images("b", tmp_path)
    assert remembered_images("a") == []
    (warning,) = caplog.messages
    assert str(cache) in warning and "TIDE_CACHE" in warning


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("cached", [True, False])
def test_a_failed_write_names_its_file_and_the_cure(cache, tmp_path, monkeypatch, code, cached):
    path = (cache if cached else tmp_path / "out") / "file"

    def app():
        with writing(path):
            raise OSError(code, os.strerror(code))

    message = said(app, monkeypatch)
    assert str(path) in message and ("TIDE_CACHE" in message) == cached


def test_the_least_recently_used_entries_go_first(cache):
    folder = cache_folder("things")
    (folder / "0").mkdir()
    for name in "123":
        (folder / name).write_bytes(b"x" * 10)
    for name in "0123":
        os.utime(folder / name, (int(name), int(name)))
    mark_used(folder / "1")
    assert trim_cache(folder, most_entries=3) == 30 and not (folder / "0").exists()
    assert trim_cache(folder, most_bytes=25) == 20
    assert {path.name for path in folder.iterdir()} == {"1", "3"}


def test_only_our_files_are_replaced_and_only_on_success(tmp_path):
    for name in ("index", "stale", "theirs"):
        (tmp_path / name).write_text("old")
    with pytest.raises(KeyError), replacing(tmp_path, ["index", "stale"]) as new:
        (new / "index").write_text("broken")
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3
    with replacing(tmp_path, ["index", "stale"]) as new:
        (new / "index").write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"index": "new", "theirs": "old"}
