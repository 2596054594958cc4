import json
import pickle
import shutil
from pathlib import Path

import httpx2
import pytest
from huggingface_hub import constants, file_download

from tests.hub import hub_fixture  # noqa: F401
from tests.schema.tiny import contents, write_tiny_set
from tide_schema import FormatError, TideError, open_set, validate
from tide_schema.format.metadata import content_id
from tide_schema.hub.snapshots import model_folder
from tide_schema.images import list_images

REPO = "user/pets"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return write_tiny_set(tmp_path_factory.mktemp("local"))


@pytest.fixture
def commit(hub, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commit = hub.seed(REPO, local.folder, tag="1.0.0")
    del hub.repo(REPO).files()["own-pictures.parquet"]
    return commit


def test_only_what_is_read_is_downloaded(hub, commit):
    found = open_set(f"{REPO}@1.0.0")
    assert (found.ref, found.commit, found.folder) == (f"{REPO}@1.0.0", commit, None)
    assert len(list(found.domain("sketch"))) == 1
    names = ["images.parquet", "maps.zarr/zarr.json", "maps.zarr/c/0/0/0"]
    assert hub.downloads == ["manifest.json", *(f"domains/sketch/{name}" for name in names)]


def test_an_open_set_stays_at_its_commit(hub, commit, local, tmp_path):
    found = open_set(REPO)
    newer = hub.seed(REPO, write_tiny_set(tmp_path / "newer", {"photo/stone/a.png": {}}).folder)
    assert contents(pickle.loads(pickle.dumps(found))) == contents(open_set(found.ref)) == contents(local)
    assert open_set(REPO).commit == newer


@pytest.mark.parametrize("ref", [REPO, f"{REPO}@1.0.0"])
@pytest.mark.parametrize("how", ["drop", 429, "HF_HUB_OFFLINE"])
def test_what_was_read_works_offline(hub, commit, monkeypatch, ref, how):
    def read(found):
        return found.commit, len(found.classes), len(found.exemplars), found.domain("photo")[1].masks.tobytes()

    online = read(open_set(ref))
    hub.fault = lambda request: how
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "HF_HUB_OFFLINE")
    assert read(open_set(ref)) == online
    with pytest.raises(TideError, match="Check the connection" if how == "drop" else str(how)):
        open_set(ref).domain("sketch")


def test_an_existing_folder_wins(hub, commit, local):
    shutil.copytree(local.folder, REPO)
    assert open_set(REPO).folder == Path(REPO).absolute() and not hub.requests


@pytest.mark.parametrize("ref", ["pets", "out/pets", "./a/b", "a/b/c", "/a/b", "user/pets@", "a/b@../c", Path(REPO)])
def test_a_mistyped_path_needs_no_request(hub, commit, ref):
    Path("out").mkdir()
    with pytest.raises(TideError, match="There is no set at"):
        open_set(ref)
    assert not hub.requests


def test_what_is_not_there_is_explained(hub, commit, local, monkeypatch):
    hub.seed(REPO, local.folder, tag="1.10.0")
    hub.seed("user/other", {"data.csv": b""})
    hub.seed("user/secret", local.folder, private=True)
    monkeypatch.delenv("HF_TOKEN")
    for ref, message in {
        f"{REPO}@2.0.0": r"no version 2\.0\.0\. It has: 1\.0\.0, 1\.10\.0\.",
        "user/typo": r"no folder user/typo\. The Hub has no dataset user/typo",
        "user/secret@1.0.0": "private.*hf auth login",
        "user/other": "not a TIDE set",
    }.items():
        with pytest.raises(TideError, match=message):
            open_set(ref)
    hub.requests.clear()
    hub.fault = lambda request: "drop"
    with pytest.raises(TideError, match=r"no folder user/typo\. Could not reach"):
        open_set("user/typo")
    assert len(hub.requests) == 1


@pytest.mark.parametrize("path", ["../outside", "/outside", "domains/../../outside", "..\\outside"])
def test_a_manifest_that_points_outside_is_refused(hub, commit, path):
    files = hub.repo(REPO).files()
    manifest = json.loads(files["manifest.json"])
    manifest["files"][path] = manifest["files"]["concepts.json"]
    files["manifest.json"] = json.dumps(manifest | {"content_id": content_id(manifest)}).encode()
    with pytest.raises(FormatError, match="outside the set's folder"):
        validate(f"{REPO}@1.0.0")
    assert hub.downloads == ["manifest.json"]


def test_downloaded_maps_are_verified(hub, commit):
    files = hub.repo(REPO).files()
    files["domains/photo/maps.zarr/c/0/0/0"] = files["domains/photo/maps.zarr/c/0/0/0"][::-1]
    del files["domains/sketch/maps.zarr/c/0/0/0"]
    for domain, rule in (("photo", "file-hash"), ("sketch", "file-missing")):
        with pytest.raises(FormatError, match=rule):
            open_set(REPO).domain(domain)[0]


def test_a_model_is_its_own_files_from_one_commit(hub, commit):
    wanted = ("run.json", "model.safetensors", "evaluation.json")
    files = dict.fromkeys(wanted[:-1], b"{}")
    hub.seed("user/model", files | {"other.bin": b"1"}, repo_type="model")
    hub.seed("user/foreign", {"model.safetensors": b"1"}, repo_type="model")
    with pytest.raises(TideError, match="not a TIDE model"):
        model_folder("user/foreign", wanted)
    assert not hub.downloads
    folder = model_folder("user/model", wanted)
    assert {path.name for path in folder.iterdir()} == set(files)
    hub.fault = lambda request: "drop"
    assert model_folder("user/model", wanted) == model_folder(folder, wanted) == folder


@pytest.mark.parametrize(
    "failure",
    [RuntimeError("Data processing error: CAS service error: 429"), httpx2.RemoteProtocolError("Server disconnected")],
    ids=["xet", "httpx"],
)
def test_a_failed_transfer_is_explained(hub, commit, monkeypatch, failure):
    def fail(*args, **kwargs):
        raise failure

    hub.seed("user/model", {"run.json": b"{}"}, repo_type="model")
    hub.seed("user/images", {"train.parquet": b"never read"})
    found = open_set(REPO)
    monkeypatch.setattr(file_download, "_download_to_tmp_and_move", fail)
    monkeypatch.setattr("datasets.load_dataset", fail)
    for download in (
        lambda: found.domain("photo"),
        lambda: model_folder("user/model", ["run.json"]),
        lambda: list_images("user/images"),
    ):
        with pytest.raises(TideError, match=f"(?s){failure}.*connection"):
            download()
