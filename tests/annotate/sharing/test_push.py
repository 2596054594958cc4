import getpass
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from datasets import load_dataset

from tests.hub import LFS_BYTES, TOKEN, hub_fixture  # noqa: F401
from tests.schema.tiny import ROWS, SNOUT, TAIL, contents, write_tiny_set
from tide_annotate import build, diff, export, push
from tide_schema import FormatError, TideError, open_set, validate
from tide_schema.format.metadata import Provenance, Stage

REPO = "user/pets"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return write_tiny_set(tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """It has lost a domain, and its one map is too noisy to travel outside LFS."""
    noise = np.random.default_rng(0).random((4, 224, 224)) < 0.5
    rows = {f"photo/dog/{n}.png": {"snout": noise[n], "tail": noise[n + 2]} for n in range(2)}
    return write_tiny_set(tmp_path_factory.mktemp("second"), rows)


def writes(hub):
    return [request for request in hub.requests if request.method in ("POST", "PUT")]


def on_disk(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("streaming", [False, True])
def test_each_version_loads_as_it_was_pushed(hub, first, second, streaming):
    push(first, REPO, version="1.0.0")
    push(second, REPO, version="1.1.0")
    for version, local in (("1.0.0", first), ("1.1.0", second), (None, second)):
        splits = load_dataset(REPO, "maps", revision=version, streaming=streaming)
        rows = (row for split in splits.values() for row in split)
        loaded = {r["key"]: (tuple(r["concepts"]), np.packbits(np.array(r["masks"], bool)).tobytes()) for r in rows}
        assert loaded == contents(local)


def test_build_push_load_and_export(hub, colour_features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built = build("sample", domain="sketch", limit=3, quality="fast")
    push(built.path, REPO, version="1.0.0")
    assert load_dataset(REPO, split="sketch", revision="1.0.0")["key"] == list(contents(open_set(built.path)))
    exported = export(REPO, rle=True)
    assert (exported.path, exported.annotations) == (Path("pets-1.0.0.coco.json"), built.visible)


def test_a_version_is_one_tagged_commit_without_stale_files(hub, first, second):
    push(first, REPO, version="1.0.0")
    hub.seed(REPO, hub.repo(REPO).files() | {"NOTICE": b"Added on the website."})
    before = len(hub.repo(REPO).commits)
    pushed = push(second, REPO, version="1.1.0")
    repo = hub.repo(REPO)
    assert len(repo.commits) == before + 1
    assert repo.tags["1.1.0"] == repo.branches["main"] == pushed.commit
    assert set(repo.files()) == {*pushed.paths, ".gitattributes", "NOTICE"}
    assert not any("sketch" in path for path in repo.files())
    shard = repo.files()["domains/photo/maps.zarr/c/0/0/0"]
    assert len(shard) > LFS_BYTES and shard in hub.lfs.values()
    assert validate(f"{REPO}@1.0.0").content_id == first.manifest.content_id
    assert diff(f"{REPO}@1.0.0", f"{REPO}@1.1.0").images == diff(first, second).images != {}


def test_only_the_set_leaves_the_machine_and_the_local_one_is_unchanged(hub, first, tmp_path):
    folder = shutil.copytree(first.folder, tmp_path / "set")
    (folder / "domains/photo/notes.txt").write_text("not for others")
    (folder / "README.md").write_text("not for others")
    before = on_disk(folder)
    planned = push(folder, REPO, version="1.0.0", dry_run=True)
    assert not hub.requests and "concepts.json" in str(planned).splitlines()
    push(folder, REPO, version="1.0.0", license="CC-BY-NC-4.0")
    sent = hub.repo(REPO).files()
    listed = {*first.manifest.files, "manifest.json", "README.md"} - {"own-pictures.parquet"}
    assert set(sent) - {".gitattributes"} == set(planned.paths) == listed
    for secret in ("not for others", str(tmp_path), f"/{getpass.getuser()}/", TOKEN):
        assert not any(secret.encode() in data for data in sent.values())
    manifest = open_set(REPO).manifest
    assert (manifest.version, manifest.license) == ("1.0.0", "cc-by-nc-4.0")
    assert b"license: cc-by-nc-4.0" in sent["README.md"] and b'"user/pets", "1.0.0"' in sent["README.md"]
    assert on_disk(folder) == before


def test_own_pictures_are_sent_only_on_request(hub, first):
    assert "--own-pictures" in str(push(first, REPO, version="1.0.0"))
    assert (first.folder / "own-pictures.parquet").read_bytes() not in hub.lfs.values()
    with pytest.raises(TideError, match="own pictures left out"):
        push(first, REPO, version="1.0.0", own_pictures=True)
    push(first, REPO, version="1.0.1", own_pictures=True)
    push(first, REPO, version="1.0.2")
    pictures = [open_set(f"{REPO}@1.0.{n}").exemplars[1].picture for n in range(3)]
    assert pictures == [None, first.exemplars[1].picture, None]


@pytest.mark.parametrize("value", ["/srv/models/llm", "C:\\models", "http://me:pw@localhost/v1", "key sk-" + "x" * 20])
def test_a_local_path_or_a_key_is_never_sent(hub, tmp_path, monkeypatch, value):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-" + "x" * 20)
    found = write_tiny_set(tmp_path, {}, provenance=Provenance(tool="tests", features=Stage(name="f", model=value)))
    with pytest.raises(TideError, match=r"provenance\.features\.model in manifest\.json holds a local path or a key"):
        push(found, REPO, version="1.0.0")
    assert not writes(hub)


def test_a_damaged_set_is_not_sent(hub, first, tmp_path):
    folder = shutil.copytree(first.folder, tmp_path / "set")
    (folder / "domains/sketch/maps.parquet").write_bytes(b"")
    with pytest.raises(FormatError, match="truncated"):
        push(folder, REPO, version="1.0.0")
    assert not writes(hub)


def test_a_repo_is_private_unless_asked(hub, first):
    assert "The repo is private" in str(push(first, REPO, version="1.0.0"))
    pushed = push(first, REPO, version="1.0.1", public=True)
    assert hub.repo(REPO).private and pushed.visibility == "private" and "settings" in str(pushed)
    assert "The repo is public" in str(push(first, "user/open", version="1.0.0", public=True))
    assert not hub.repo("user/open").private
    hub.requests.clear()
    with pytest.raises(TideError, match=r"is public\. Add --public"):
        push(first, "user/open", version="1.0.1")
    assert not writes(hub)


def test_a_public_repo_that_appears_meanwhile_gets_nothing(hub, first):
    hub.fault = lambda request: request.path.endswith("/create") and hub.seed(REPO, {}) and None
    with pytest.raises(TideError, match="is public"):
        push(first, REPO, version="1.0.0")
    assert not hub.lfs and not hub.repo(REPO).files()


def test_a_version_never_changes(hub, first, second):
    commit = push(first, REPO, version="1.0.0").commit
    hub.requests.clear()
    again = push(first, REPO, version="1.0.0")
    assert (again.changed, again.commit) == (False, commit) and "nothing changed" in str(again)
    with pytest.raises(TideError, match="already published, with other content"):
        push(second, REPO, version="1.0.0")
    with pytest.raises(TideError, match=r"with the licence cc-by-4\.0"):
        push(first, REPO, version="1.0.0", license="mit")
    assert not writes(hub)


def test_a_lower_version_leaves_the_highest_on_main(hub, first, second):
    push(second, REPO, version="1.10.0")
    assert "still gives 1.10.0" in str(push(first, REPO, version="1.9.0"))
    push(second, REPO, version="1.9.1")
    assert open_set(REPO).manifest.version == "1.10.0"
    assert contents(open_set(f"{REPO}@1.9.0")) == contents(first)
    assert set(hub.repo(REPO).files("1.9.1")) == set(hub.repo(REPO).files())


def test_a_repo_keeps_its_licence(hub, first, second):
    hub.seed(REPO, {"README.md": b"---\nlicense: cc-by-nc-4.0\n---\n"}, private=True)
    push(first, REPO, version="1.0.0")
    assert "licence is cc-by-nc-4.0" in str(push(second, REPO, version="1.1.0"))
    push(f"{REPO}@1.0.0", "user/copy", version="1.0.0")
    assert open_set(REPO).manifest.license == open_set("user/copy").manifest.license == "cc-by-nc-4.0"


@pytest.mark.parametrize(
    "files",
    [{"data.csv": b"1"}, {"README.md": b"My notes"}, {"README.md": b"---\n[\n---\nx"}, {"manifest.json": b"{}"}],
)
def test_a_repo_that_holds_something_else_is_refused(hub, first, files):
    hub.seed(REPO, files, private=True)
    with pytest.raises(TideError, match="something other than a TIDE set"):
        push(first, REPO, version="1.0.0")
    assert not writes(hub)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_push_cut_off_at_any_request_is_finished_by_a_rerun(hub, first, second, earlier):
    """Each request in turn is the last to arrive, and its answer is lost."""
    if earlier:
        push(first, REPO, version="1.0.0")
    start = dict(hub.repo(REPO).files()) if earlier else None
    for last in range(100):
        hub.repos.clear()
        hub.lfs.clear()
        if start:
            hub.seed(REPO, start, tag="1.0.0", private=True)
        hub.requests.clear()
        hub.fault = lambda _, last=last: {last + 1: "lose"}.get(n := len(hub.requests), "drop" if n > last else None)
        try:
            push(second, REPO, version="1.1.0")
            break
        except TideError as error:
            assert "Check the connection and run the command again" in str(error)
        hub.fault = lambda _: None
        if start:
            assert hub.repo(REPO).files("1.0.0") == start
            assert contents(open_set(REPO)) in (contents(first), contents(second))
        push(second, REPO, version="1.1.0")
        repo = hub.repo(REPO)
        assert repo.private and len(repo.commits) == 2 and repo.tags["1.1.0"] == repo.branches["main"]
        assert all(repo.files()[p] == (second.folder / p).read_bytes() for p in repo.files() if "/" in p)
    assert 10 < last == len(hub.requests)


def test_a_push_that_another_overtakes_changes_nothing(hub, first, second):
    push(first, REPO, version="1.0.0")
    files = hub.repo(REPO).files()
    hub.fault = lambda request: "/preupload/" in request.path and hub.seed(REPO, files) and None
    with pytest.raises(TideError, match="Someone else changed"):
        push(second, REPO, version="1.1.0")
    assert hub.repo(REPO).files() == files and list(hub.repo(REPO).tags) == ["1.0.0"]


@pytest.mark.parametrize("route", ["/api/datasets/", "/create", "/lfs/", "/commit/", "/tag/"])
@pytest.mark.parametrize(("status", "message"), [(403, "may write to user"), (429, "Wait a few minutes")])
def test_refusals_are_explained(hub, second, route, status, message):
    hub.fault = lambda request: status if route in request.path else None
    with pytest.raises(TideError, match=message):
        push(second, REPO, version="1.0.0")


@pytest.mark.parametrize(
    ("repo", "options", "message"),
    [
        ("pets", {}, "USER/REPO"),
        ("user/pets@1.0.0", {}, "USER/REPO"),
        ("user/a--b", {}, "not a valid name"),
        (REPO, {"version": "v1"}, "three numbers"),
        (REPO, {"version": "1.00.0"}, "three numbers"),
        (REPO, {"license": "CC BY"}, "licence id"),
    ],
)
def test_wrong_arguments_are_refused(hub, first, repo, options, message):
    with pytest.raises(TideError, match=message):
        push(first, repo, **{"version": "1.0.0"} | options)
    assert not hub.requests


def test_the_command_explains_a_missing_or_wrong_token(hub, first, monkeypatch):
    command = [sys.executable, "-m", "tide_annotate", "push", first.folder, REPO, "--version", "1.0.0"]
    done = subprocess.run(command, env=hub.environment | {"HF_TOKEN": ""}, capture_output=True, text=True)
    assert done.returncode == 1 and "hf auth login" in done.stderr and "Traceback" not in done.stderr
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(TideError, match="did not accept your token"):
        push(first, REPO, version="1.0.0")


def test_members_from_a_later_writer_are_kept(hub, tmp_path):
    provenance = Provenance(tool="tests", novelty=1.0)
    found = write_tiny_set(tmp_path, ROWS | {"photo/dog/z.png": {"snout": SNOUT, "tail": TAIL}}, provenance=provenance)
    push(found, REPO, version="1.0.0")
    assert json.loads(hub.repo(REPO).files()["manifest.json"])["provenance"]["novelty"] == 1


def test_make_release_publishes_only_what_its_command_line_says():
    def plan(*arguments, **environment):
        command = ["make", "--dry-run", "--directory", Path(__file__).parents[3], "release", *arguments]
        return subprocess.run(command, env={"PATH": "/usr/bin:/bin"} | environment, capture_output=True, text=True)

    whole = ["DATASET=pacs", f"REPO={REPO}", "VERSION=1.0.0"]
    assert "Usage" in plan(*whole[1:]).stderr and "Usage" in plan(*whole[:2], VERSION="1.0.0").stderr
    private = plan(*whole, PUBLIC="1").stdout
    steps = [line.split()[1] for line in private.splitlines() if "/tide-annotate " in line]
    assert steps == ["build", "validate", "show", "push"] and "--public" not in private
    assert "--public" in plan(*whole, "PUBLIC=1").stdout
