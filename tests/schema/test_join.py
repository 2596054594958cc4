"""Joining rows to images."""

import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.sets import write_sample_folder, write_sample_set
from tide_schema import TideError, open_set
from tide_schema.format.metadata import DatasetInfo
from tide_schema.images.join import Finder, exemplar_pictures, find_images
from tide_schema.images.sources import list_images
from tide_schema.names import canonical, lookup
from tide_schema.runtime.cache import remember_images

FILES = list_images("sample").files[::8]


@pytest.fixture
def cars(sample_set, tmp_path):
    annotations = open_set(sample_set)
    records = [r for r in annotations.domain("cartoon").images if r.label == "car"]
    return annotations, records, write_sample_folder(tmp_path / "copy", classes=["car"], count=8)


def test_the_sample_needs_no_data(sample_set):
    annotations = open_set(sample_set)
    records = annotations.domain("sketch").images
    assert [file.sha256() for file in find_images(annotations, records)] == [record.sha256 for record in records]
    assert all(exemplar_pictures(annotations))


def test_renamed_files_join_by_hash_and_resized_ones_by_name(cars):
    annotations, records, copy = cars
    first, second, third = (copy / record.key for record in records[:3])
    first.rename(renamed := first.with_name("other.png"))
    second.rename(first)
    Image.open(third).resize((100, 140)).save(third.with_suffix(".JPG"))
    third.unlink()
    files = find_images(annotations, records, copy)
    assert [file.origin for file in files[:3]] == [renamed, first, third.with_suffix(".JPG")]
    assert [file.key for file in files] == [record.key for record in records]


def test_missing_changed_and_ambiguous_images_are_counted_and_named(cars):
    annotations, records, copy = cars
    first, second, third = (copy / record.key for record in records[:3])
    first.unlink()
    shutil.copy(copy / "sketch/car/001.png", second)
    for suffix in (".jpg", ".webp"):
        Image.open(third).save(third.with_suffix(suffix))
    third.unlink()
    with pytest.raises(TideError, match="3 of 8 images") as raised:
        find_images(annotations, records, copy)
    for kind, record in zip(("missing", "changed", "ambiguous"), records, strict=False):
        assert f"1 {kind}:\n  {record.key}" in str(raised.value)


def test_a_folder_is_remembered_outside_the_set(tmp_path):
    annotations = write_sample_set(tmp_path / "set", dataset=DatasetInfo(name="mine"))
    records = annotations.domain("sketch").images[:1]
    with pytest.raises(TideError, match="--data"):
        find_images(annotations, records)
    remember_images(annotations.manifest.content_id, write_sample_folder(tmp_path / "mine", count=1))
    assert find_images(annotations, records)[0].origin == tmp_path / "mine" / records[0].key


@given(st.permutations([file.key for file in FILES]))
def test_any_renaming_finds_each_image(keys):
    finder = Finder([replace(file, key=key) for file, key in zip(FILES, keys, strict=True)])
    assert [[found.key for found in finder.find(file.record())] for file in FILES] == [[key] for key in keys]


@given(st.lists(st.text("abcé犬7", min_size=1), min_size=1, max_size=3), st.sampled_from([" ", "-", "__", ""]))
def test_any_spelling_finds_its_name(words, separator):
    name = canonical("_".join(words))
    assert canonical(name) == name == lookup(separator.join(words).upper(), [name, f"{name}_x"])
