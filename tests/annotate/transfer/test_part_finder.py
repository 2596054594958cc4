import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.annotate.doubles import mark_sample_image
from tests.sets import write_sample_folder
from tide_annotate import PartFinder, build
from tide_schema import TideError, open_set


@pytest.fixture
def built(tmp_path, colour_features):
    data = write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car"], count=3)
    for path in data.glob("*/*/000.png"):
        mark_sample_image(tmp_path / "marks", path.relative_to(data).as_posix())
    build(data, marks=tmp_path / "marks", out=tmp_path / "set")
    return tmp_path / "set"


def test_a_saved_finder_gives_the_maps_of_the_build(built, tmp_path):
    PartFinder.fit(built, "car", domain="cartoon").save(tmp_path / "car.safetensors")
    row = open_set(built).domain("cartoon")[2]
    picture = Image.open(tmp_path / "data" / row.image.key)
    parts = PartFinder.load(tmp_path / "car.safetensors")(picture)
    assert list(parts) == list(row.concepts) and row.masks.any()
    for part, mask in zip(parts.values(), row.masks, strict=True):
        assert np.array_equal(part.mask, Image.fromarray(mask).resize(picture.size, Image.NEAREST))
    np.testing.assert_allclose([part.confidence for part in parts.values()], row.confidence, atol=0.01)


def test_a_picture_is_turned_upright(built, tmp_path):
    finder = PartFinder.fit(built, "car", domain="cartoon")
    upright = Image.open(tmp_path / "data/cartoon/car/000.png").resize((120, 90))
    turned = upright.transpose(Image.Transpose.ROTATE_90).convert("RGBA")
    turned.getexif()[ExifTags.Base.Orientation] = 6
    expected, found = (np.stack([part.mask for part in finder(picture).values()]) for picture in (upright, turned))
    assert expected.shape[1:] == (90, 120) and expected.any() and np.array_equal(found, expected)


def test_mistakes_are_named(built):
    with pytest.raises(TideError, match="no class 'bus'"):
        PartFinder.fit(built, "bus")
    with pytest.raises(TideError, match="cartoon, sketch"):
        PartFinder.fit(built, "car")
    with pytest.raises(TideError, match="'fast' or 'best'"):
        PartFinder.fit(built, "car", quality="paper")
    for path in (built / "README.md", built / "nothing"):
        with pytest.raises(TideError, match=r"not a file that PartFinder\.save wrote"):
            PartFinder.load(path)
