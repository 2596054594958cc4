"""Joining rows to images."""

import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.sets import encoded, write_sample_folder, write_sample_set
from tide_schema import TideError, open_set
from tide_schema.format.metadata import DatasetInfo
from tide_schema.format.records import Exemplar
from tide_schema.images import ImageFile, identify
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
    kinds = zip(("missing", "changed", "ambiguous"), records, strict=False)
    missing, changed, ambiguous = (str(raised.value).index(f"1 {kind}:\n  {record.key}") for kind, record in kinds)
    assert ambiguous < changed < missing


@pytest.mark.parametrize("place", ["cartoon/fish/new.png", "cartoon/truck/000.png", "sketch/car/new.png"])
def test_an_image_moved_to_another_class_or_domain_is_named(cars, place):
    annotations, records, copy = cars
    (copy / place).parent.mkdir(exist_ok=True)
    (copy / records[0].key).rename(copy / place)
    with pytest.raises(TideError, match=f"1 moved:\n  {records[0].key} .now {place}"):
        find_images(annotations, records, copy)


def test_an_image_moved_to_the_test_split_is_named(cars, tmp_path):
    annotations, records, copy = cars
    (tmp_path / "split").mkdir()
    copy.rename(tmp_path / "split/test")
    with pytest.raises(TideError, match="1 moved"):
        find_images(annotations, [replace(records[0], split="train")], tmp_path / "split")


def test_a_whole_folder_may_be_renamed(cars):
    annotations, records, copy = cars
    (copy / "cartoon/car").rename(copy / "cartoon/automobile")
    (copy / "cartoon").rename(copy / "comics")
    assert {file.label for file in find_images(annotations, records, copy / "comics")} == {"car"}


def find_copy(pictures, copy, name="copy.jpg"):
    files = [ImageFile(f"a/{n}.png", "d", "a", None, lambda p=p: encoded(p)) for n, p in enumerate(pictures)]
    content = encoded(copy, "JPEG")
    own = Exemplar("a", "own", f"a/{name}", **vars(identify(content)), marks={}, picture=content)
    return [file.key for file in Finder(files).find(own)]


def shots(count):
    """One scene, in which a small thing moves."""
    pictures = [FILES[0].load() for _ in range(count)]
    for n, picture in enumerate(pictures):
        ImageDraw.Draw(picture).rectangle([20 + 8 * n, 10, 28 + 8 * n, 18], "black")
    return pictures


def sketches(count):
    """Thin lines on a large white page."""
    pictures = [Image.new("RGB", (900, 900), "white") for _ in range(count)]
    for n, picture in enumerate(pictures):
        ImageDraw.Draw(picture).ellipse([200 + 20 * n, 200, 700, 700 - 20 * n], outline="black")
    return pictures


@pytest.mark.parametrize("draw", [shots, sketches])
def test_a_copy_is_found_by_its_pixels_and_a_similar_picture_is_not(draw):
    *pictures, other = draw(4)
    assert find_copy(pictures, pictures[1].resize((320, 200))) == ["a/1.png"]
    assert find_copy(pictures, pictures[1], "2.jpg") == ["a/1.png"]
    assert find_copy(pictures, other) == find_copy(pictures, other, "2.jpg") == []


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
