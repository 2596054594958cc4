"""Folders as they come."""

import errno
import os
import unicodedata

import pytest

from tide_schema import TideError
from tide_schema.images.sources import list_images

CLEAN = ["art/alarm_clock/1.jpg", "art/dog/1.jpg", "real_world/alarm_clock/1.jpg", "real_world/dog/1.jpg"]


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).write_bytes(b"x")
    return root


def keys(root, names=(), dataset=None):
    make(root, names)
    return [file.key for file in (list_images(dataset, root) if dataset else list_images(root)).files]


@pytest.mark.parametrize(
    "litter",
    [
        [".git/objects/a.png", "art/.thumbs/dog/1.jpg", "art/dog/._1.jpg", "art/dog/.ipynb_checkpoints/1.jpg"],
        ["__MACOSX/art/dog/1.jpg", "art/dog/Thumbs.db", "art/notes.txt", "README", "image_list/art.txt"],
        ["art/cat/", "empty/", "art/bird/notes.txt"],
    ],
)
def test_litter_changes_nothing(tmp_path, litter):
    assert keys(tmp_path, CLEAN + litter) == CLEAN
    assert list_images(tmp_path).classes == ["alarm_clock", "dog"]


def test_other_spellings_are_one_class(tmp_path):
    names = ["Art/AlarmClock/1.jpg", "Art/DOG/1.jpg", "Real World/Alarm-Clock/1.jpg", "Real World/dog /1.jpg"]
    assert keys(tmp_path, names) == CLEAN


def test_names_in_any_script_and_case(tmp_path):
    names = [unicodedata.normalize("NFD", "a/Café/crème brûlée.JPG"), "写真/café/犬.PnG", "a/1-2/x.jpg", "a/12/x.jpg"]
    assert keys(tmp_path, names) == ["a/12/x.jpg", "a/1_2/x.jpg", "a/café/crème brûlée.JPG", "写真/café/犬.PnG"]


def test_one_domain_is_named_after_its_folder(tmp_path):
    listing = list_images(make(tmp_path / "My Pets", ["dog/train_1.jpg", "cat/test.jpg", "cover.png"]))
    assert [(f.key, f.domain, f.split) for f in listing.files] == [
        ("cat/test.jpg", "my_pets", None),
        ("dog/train_1.jpg", "my_pets", None),
    ]
    assert [stray.key for stray in listing.strays] == ["cover.png"]


@pytest.mark.parametrize("pattern", ["{split}/art/dog/1.jpg", "art/{split}/dog/1.jpg", "art/dog/{split}/1.jpg"])
def test_split_levels(tmp_path, pattern):
    files = list_images(make(tmp_path, [pattern.format(split=s) for s in ("Train", "valid", "test")])).files
    assert [(f.key, f.domain, f.split) for f in files] == [
        (f"art/{split}/dog/1.jpg", "art", split) for split in ("test", "train", "val")
    ]


def test_splits_of_one_domain(tmp_path):
    assert list_images(make(tmp_path / "pets", ["train/dog/1.jpg", "test/dog/1.jpg"])).domains == ["pets"]


def test_train_can_be_a_class(tmp_path):
    listing = list_images(make(tmp_path, ["art/train/1.jpg", "photo/train/1.jpg", "photo/bus/1.jpg"]))
    assert (listing.classes, {file.split for file in listing.files}) == (["bus", "train"], {None})


def test_links_are_followed_but_not_in_circles(tmp_path):
    root, elsewhere = make(tmp_path / "data", CLEAN[:2]), make(tmp_path / "elsewhere", ["alarm_clock/1.jpg"])
    (root / "real_world").symlink_to(elsewhere)
    (elsewhere / "dog").mkdir()
    (elsewhere / "dog" / "1.jpg").symlink_to(root / CLEAN[0])
    (root / "art" / "again").symlink_to(root)
    (root / "art" / "up").symlink_to(tmp_path)
    assert keys(root) == CLEAN


def test_a_wrapping_folder_is_passed_over(tmp_path):
    assert keys(tmp_path, [f"download/v2/{name}" for name in CLEAN]) == CLEAN


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["dog/1.jpg", "dog/puppies/1.jpg"], "different depths.*'dog'.*'dog/puppies'"),
        (["Dog/1.jpg", "dog/2.jpg"], "both read as 'dog'"),
        (["train/dog/1.jpg", "extra/dog/1.jpg"], "'train' looks like a split, but 'extra'"),
        (["train_images/dog/1.jpg", "extra/dog/1.jpg"], "'train_images' looks like a split, but 'extra'"),
        (["photo/dog/1.jpg", "sketch_test/dog/1.jpg"], "'sketch_test' looks like a split, but 'photo'"),
        (["dog/1.jpg", "cat/1.jpg", "test/1.jpg"], "'test' looks like a split, but 'cat'"),
        (["dog/1.jpg", "dog_test/1.jpg"], "'dog_test' looks like a split, but 'dog'"),
        (["art_train/dog/1.jpg", "photo_train/dog/1.jpg", "art_test/dog/1.jpg"], "'art_train' and 'photo_train'"),
        (["cat_train/1.jpg", "dog_train/1.jpg", "dog_test/1.jpg"], "'cat_train' and 'dog_train'"),
        (["train/dog/1.jpg", "train_and_test/dog/1.jpg"], "'train_and_test' names both"),
        (["a/b/c/1.jpg", "d/e/f/1.jpg"], "too deep"),
        (["notes.txt"], "holds no images"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, names, cause):
    with pytest.raises(TideError, match=cause):
        keys(tmp_path, names)


@pytest.mark.parametrize("wrapper", ["", "kfold/", "PACS/", "pacs/images/"])
def test_pacs_layouts(tmp_path, wrapper):
    names = ["art_painting/dog/pic_001.jpg", "photo/dog/pic_001.jpg"]
    assert keys(tmp_path, [wrapper + name for name in names] + ["figures/x/teaser.png"], "pacs") == names


def test_an_unknown_dataset_lists_the_built_in_ones():
    with pytest.raises(TideError, match=r"pacs.*sample"):
        list_images("pax")


@pytest.mark.parametrize("pattern", ["{}/dog/1.jpg", "art/{}/dog/1.jpg", "dog/{}/1.jpg", "{0}/{0}/dog/1.jpg"])
@pytest.mark.parametrize(
    "names",
    [
        ("train_images", "val_images", "test_images"),
        ("TrainSet", "ValidationSet", "TestSet"),
        ("train2017", "val2017", "test2017"),
        ("seg_train", "seg_val", "seg_test"),
        ("Training Data", "dev", "held-out"),
        ("trainimages", "valset", "evaluation"),
        ("train", "val", "testA"),
    ],
)
def test_splits_under_other_names(tmp_path, pattern, names):
    listing = list_images(make(tmp_path, [pattern.format(name) for name in names]))
    splits = {file.origin.relative_to(tmp_path).as_posix(): file.split for file in listing.files}
    assert splits == dict(zip(map(pattern.format, names), ("train", "val", "test"), strict=True))
    assert (len(listing.domains), listing.classes) == (1, ["dog"])


def test_several_test_splits_keep_their_names(tmp_path):
    files = list_images(make(tmp_path, [f"{split}/dog/1.jpg" for split in ("train", "test", "test_hard")])).files
    assert {file.key: file.split for file in files} == {
        "test/dog/1.jpg": "test",
        "test_hard/dog/1.jpg": "test",
        "train/dog/1.jpg": "train",
    }


@pytest.mark.parametrize("wrapper", ["train", "training_data", "test_dataset"])
def test_a_wrapper_named_like_a_split_leaves_it_to_the_real_ones(tmp_path, wrapper):
    names = ["test/dog/1.jpg", "train/dog/1.jpg"]
    assert keys(tmp_path, [f"{wrapper}/{name}" for name in names]) == names


@pytest.mark.parametrize(
    "names",
    [
        ["beaker/1.jpg", "test_tube/1.jpg"],
        ["bullet_train/1.jpg", "train/1.jpg"],
        ["blood_test/1.jpg", "eye_test/1.jpg"],
        ["airport/dog/1.jpg", "train_station/dog/1.jpg"],
        ["contest/dog/1.jpg", "medieval/dog/1.jpg", "valley/dog/1.jpg"],
    ],
)
def test_classes_and_domains_may_hold_a_splits_word(tmp_path, names):
    assert keys(tmp_path, names) == names
    assert {file.split for file in list_images(tmp_path).files} == {None}


@pytest.mark.parametrize("names", [["1.jpg", "2.png"], ["test/1.jpg", "train/1.jpg"]])
def test_a_flat_folder_is_one_class(tmp_path, names):
    listing = list_images(make(tmp_path / "Red Cars", names))
    assert (listing.domains, listing.classes, listing.strays) == (["red_cars"], ["red_cars"], [])
    assert [file.split for file in listing.files] == [name.rpartition("/")[0] or None for name in names]


def test_a_folder_that_cannot_be_read_is_skipped_and_named(tmp_path, monkeypatch):
    make(tmp_path, [*CLEAN, "lost+found/1.jpg", "art/secret/1.jpg"])

    def scandir(path, scandir=os.scandir):
        if os.fspath(path).endswith(("lost+found", "secret")):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert keys(tmp_path) == CLEAN
    assert [(s.key, s.reason) for s in list_images(tmp_path).strays] == [
        ("art/secret", "cannot be opened: Permission denied")
    ]
