"""The four benchmarks on disk and on the Hub, and other Hub datasets."""

import hashlib
import pickle
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml
from datasets import ClassLabel, Value

from tests.hub import hub_fixture  # noqa: F401
from tests.schema.hub_datasets import OFFICE_HOME_CLASSES, parquet, seed_benchmark, seed_office_home, stand_in
from tide_schema import TideError
from tide_schema.images import hub_images
from tide_schema.images.benchmarks import BENCHMARKS
from tide_schema.images.sources import list_images

TEXT = Value("string")
SIX = ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path_factory.mktemp("cache")))


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def keys(listing):
    return [file.key for file in listing.files]


def test_vlcs_layouts(tmp_path):
    domains = {"CALTECH": "Caltech101", "LABELME": "LabelMe", "SUN": "SUN09", "PASCAL": "VOC2007"}
    labels = ["bird", "car", "chair", "dog", "person"]
    domainbed = make(tmp_path / "a", [f"VLCS/{d}/{label}/1.jpg" for d in domains.values() for label in labels])
    assert keys(list_images("vlcs", domainbed)) == [f"{d.lower()}/{c}/1.jpg" for d in domains.values() for c in labels]

    parts = ["train/{}/1.jpg", "crossval/{}/2.jpg", "test/{}/1.jpg", "full/{}/1.jpg", "full/{}/2.jpg"]
    dassl = make(tmp_path / "b", [f"VLCS/{d}/{part.format(n)}" for d in domains for part in parts for n in range(5)])
    listing = list_images("VLCS", dassl)
    assert (listing.domains, listing.classes) == ([d.lower() for d in domains.values()], labels)
    assert {
        f.key: f.origin.relative_to(dassl).as_posix() for f in listing.files if "voc2007" in f.key and f.label == "dog"
    } == {
        "voc2007/test/dog/1.jpg": "VLCS/PASCAL/test/3/1.jpg",
        "voc2007/train/dog/1.jpg": "VLCS/PASCAL/train/3/1.jpg",
        "voc2007/val/dog/2.jpg": "VLCS/PASCAL/crossval/3/2.jpg",
    }
    for domain in domains:
        shutil.rmtree(dassl / "VLCS" / domain / "train")
    assert Counter(file.split for file in list_images("vlcs", dassl).files) == {"train": 40, "test": 20}


def test_vlcs_says_where_to_get_it():
    with pytest.raises(TideError, match=r"Dassl.*DomainBed.*--data"):
        list_images("vlcs")


@pytest.mark.parametrize("real", ["Real World", "Real_World", "real_world"])
@pytest.mark.parametrize("splits", [[""], ["train/", "val/"]])
def test_office_home_layouts(tmp_path, real, splits):
    names = [f"office_home/{d}/{s}{c}/00001.jpg" for d in ("Art", real) for s in splits for c in OFFICE_HOME_CLASSES]
    listing = list_images("Office-Home", make(tmp_path, [*names, "office_home/image_list/Art.txt"]))
    assert (listing.domains, listing.classes) == (["art", "real_world"], sorted(BENCHMARKS["officehome"].classes))
    assert len(listing.files) == len(names) and f"real_world/{splits[-1]}postit_notes/00001.jpg" in keys(listing)


def test_two_copies_are_refused(tmp_path):
    with pytest.raises(TideError, match="both hold real_world/tv"):
        list_images("officehome", make(tmp_path / "a", ["Real World/TV/1.jpg", "Real_World/TV/1.jpg"]))
    with pytest.raises(TideError, match="several copies"):
        list_images("officehome", make(tmp_path / "b", ["one/Art/TV/1.jpg", "two/Art/TV/1.jpg"]))


@pytest.mark.parametrize(("root", "lists"), [("domain_net", None), ("domainnet", "splits"), ("DomainNet", ".")])
def test_domainnet_layouts(tmp_path, root, lists):
    names = [f"{d}/{c}/{d}_{c}_{n}.jpg" for d in SIX for c in ("dog", "train", "zebra") for n in range(3)]
    make(tmp_path / root, names)
    for domain in SIX if lists else []:
        for number, split in enumerate(["train", "test"]):
            path = tmp_path / root / lists / f"{domain}_{split}.txt"
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"{n} 7\r\n" for n in names if n.startswith(domain) and f"_{number}." in n))
    listing = list_images("domainnet", tmp_path)
    assert (listing.domains, listing.classes) == (["clipart", "painting", "real", "sketch"], ["dog"])
    expected = (
        ["test/dog/real_dog_1.jpg", "train/dog/real_dog_0.jpg"]
        if lists
        else [f"dog/real_dog_{n}.jpg" for n in range(3)]
    )
    assert [key.removeprefix("real/") for key in keys(listing) if key.startswith("real/")] == expected
    assert len(listing.strays) == (4 if lists else 0)


@pytest.mark.parametrize(("name", "lists"), [("officehome", "officehome/*"), ("domainnet", "domainnet40/*_mini.txt")])
def test_classes_and_counts_are_the_published_ones(shared_data, name, lists):
    lines = [line for path in (shared_data / "lists").glob(lists) for line in path.read_text().lower().splitlines()]
    assert Counter(line.split("/")[0] for line in lines) == BENCHMARKS[name].counts
    assert {line.split("/")[1] for line in lines} == set(BENCHMARKS[name].classes)


def test_office_home_and_pacs_on_the_hub(hub):
    seed_office_home(hub, ["Art/TV/00001.jpg", "Real_World/TV/00001.jpg", "Real_World/Alarm_Clock/00001.jpg"])
    listing = list_images("officehome")
    assert keys(listing) == ["art/tv/00001.jpg", "real_world/alarm_clock/00001.jpg", "real_world/tv/00001.jpg"]
    assert [file.read() for file in listing.files] == [stand_in(0), stand_in(2), stand_in(1)]
    assert listing.info.revision == BENCHMARKS["officehome"].revision and listing.files[0].split is None
    assert len(sent := pickle.dumps(listing.files[1].origin)) < 600 and pickle.loads(sent)() == stand_in(2)

    rows = [("pic_001.jpg", stand_in(n), domain, 1) for n, domain in enumerate(["art_painting", "photo"])]
    table = parquet(rows, domain=Value("string"), label=ClassLabel(names=["dog", "horse"]))
    seed_benchmark(hub, "pacs", {"data/train-00000-of-00001.parquet": table})
    assert keys(list_images("pacs")) == ["art_painting/horse/pic_001.jpg", "photo/horse/pic_001.jpg"]


def seed_domainnet(hub, domain_column, with_paths):
    """Sorted by domain and class, in row groups that each hold one class. Gives the wanted rows' bytes and the size."""
    labels = ["aircraft_carrier", "airplane", *(f"other_{n}" for n in range(7)), "zebra"]
    features = {"label": ClassLabel(names=labels), "domain": domain_column}
    features |= {"image_path": Value("string")} if with_paths else {}
    files, wanted = {}, {}
    for split in ("train", "test"):
        rows = []
        for domain, label, n in ((d, c, n) for d in range(6) for c in range(10) for n in range(2)):
            data, name = stand_in(2 * len(rows) + (split == "test"), side=64), f"{split}_{n}.jpg"
            rows.append((None, data, label, domain, *[f"{SIX[domain]}/{labels[label]}/{name}"] * with_paths))
            if label == 1 and domain not in (1, 3):
                name = name if with_paths else hashlib.sha256(data).hexdigest()
                wanted[f"{SIX[domain]}/{split}/airplane/{name}"] = data
        files[f"data/{split}-00000-of-00001-0123abcd.parquet"] = parquet(rows, group=2, **features)
    seed_benchmark(hub, "domainnet", files)
    return wanted, sum(map(len, files.values()))


def fetched(hub):
    asked = [r.headers.get("range", "") for r in hub.requests if r.method == "GET" and r.path.endswith(".parquet")]
    spans = [re.fullmatch(r"bytes=(\d+)-(\d+)", span) for span in asked]
    assert all(spans), "a whole file was fetched"
    return sum(int(span[2]) - int(span[1]) + 1 for span in spans)


@pytest.mark.parametrize(("domain_column", "with_paths"), [(ClassLabel(names=SIX), True), (Value("int64"), False)])
def test_domainnet_fetches_only_its_rows(hub, domain_column, with_paths):
    wanted, size = seed_domainnet(hub, domain_column, with_paths)
    listing = list_images("domainnet")
    listed = fetched(hub)
    assert {file.key: file.read() for file in listing.files} == wanted
    assert {file.split for file in listing.files} == {"train", "test"}
    assert fetched(hub) < size / 3
    assert not with_paths or fetched(hub) - listed < 1.2 * sum(map(len, wanted.values()))

    hub.requests.clear()
    assert {file.key: file.read() for file in list_images("domainnet").files} == wanted and not hub.requests


def test_a_lost_connection_is_an_error_and_no_unreadable_image(hub):
    wanted, _ = seed_domainnet(hub, ClassLabel(names=SIX), True)
    file = list_images("domainnet").files[0]
    hub.fault = lambda request: "drop"
    with pytest.raises(TideError, match="connection") as raised:
        file.record()
    assert type(raised.value) is TideError
    hub.fault = lambda request: None
    assert file.read() == wanted[file.key]


def test_any_hub_dataset_online_and_offline(hub, monkeypatch):
    rows = [(None, stand_in(0), 0), (None, stand_in(0), 0), ("a.png", stand_in(1), 1), ("b.png", stand_in(2), -1)]
    label = ClassLabel(names=["Big Cat", "dog"])
    files = {"train.parquet": parquet(rows, label=label), "test.parquet": parquet(rows[2:], label=label)}
    commit, digest = hub.seed("user/Pets", files), hashlib.sha256(stand_in(0)).hexdigest()
    listing = list_images("user/Pets")
    nameless = [f"pets/train/big_cat/{digest}", f"pets/train/big_cat/{digest}-2"]
    assert keys(listing) == ["pets/test/dog/a.png", *nameless, "pets/train/dog/a.png"]
    assert listing.info.revision == commit

    hub.fault = lambda request: "drop"
    assert list_images("user/Pets") == listing and list_images("user/Pets").files[0].read() == stand_in(1)
    hub.fault = lambda request: None

    shutil.rmtree(hub.home / "datasets")
    assert list_images("user/Pets").files[0].read() == stand_in(1)

    monkeypatch.setattr(hub_images, "CACHED_DATASETS", 1)
    newer = hub.seed("user/Pets", {"train.parquet": files["test.parquet"]})
    assert keys(list_images("user/Pets")) == ["pets/dog/a.png"]
    assert [folder.name[-40:] for folder in hub_images.cache_folder("datasets").iterdir()] == [newer]


def test_hub_mistakes(hub):
    hub.seed("user/unlabelled", {"train.parquet": parquet([("a.png", stand_in(0), "x")], kind=Value("string"))})
    for name, cause in [("user/unlabelled", "no column 'label'; it has image, kind"), ("user/gone", "--data")]:
        with pytest.raises(TideError, match=cause):
            list_images(name)


@pytest.mark.parametrize(
    ("name", "folders", "named"),
    [("pacs", ["photo/1", "photo/7"], "1\n  7"), ("vlcs", ["SUN/1", "SUN/5"], "5"), ("pacs", ["photo/dogs"], "dogs")],
)
def test_folders_that_are_not_the_benchmarks_classes_are_named(tmp_path, name, folders, named):
    with pytest.raises(TideError, match=f"(?s)not classes of {name}.*\n  {named}$"):
        list_images(name, make(tmp_path, [f"{folder}/a.jpg" for folder in folders]))


def seed_splits(hub, names):
    configs = [{"config_name": "default", "data_files": [{"split": name, "path": f"{name}.parquet"} for name in names]}]
    files = {
        f"{name}.parquet": parquet([(f"{name}.png", stand_in(0), "dog", "photo")], label=TEXT, domain=TEXT)
        for name in names
    }
    hub.seed("user/pets", files | {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()})


@pytest.mark.parametrize(
    "splits",
    [
        {"Train": "train", "validation": "val", "Test": "test", "test_hard": "test", "eval": "test"},
        {"test": "test"},
        {"photo": None, "holdout": "test"},
    ],
)
def test_hub_splits_under_other_names(hub, splits):
    seed_splits(hub, splits)
    assert {Path(file.key).stem: file.split for file in list_images("user/pets").files} == splits


def test_a_hub_split_that_may_be_for_testing_is_refused(hub):
    seed_splits(hub, ["train", "hard"])
    with pytest.raises(TideError, match=r"split 'hard'.*--data"):
        list_images("user/pets")
