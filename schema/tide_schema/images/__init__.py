"""A dataset's images: how they are listed, decoded, and joined to a set's rows."""

from tide_schema import sample
from tide_schema.images.benchmarks import BENCHMARKS, Benchmark, find_benchmark
from tide_schema.images.folders import walk
from tide_schema.images.join import Finder, Wanted, dataset_of, exemplar_pictures, find_images
from tide_schema.images.listing import ImageFile, Listing
from tide_schema.images.pictures import MAX_PIXELS, SUFFIXES, UnreadableImage, identify, load_picture
from tide_schema.images.sources import list_images
from tide_schema.images.splits import SPLITS, split_of

__all__ = [
    "BENCHMARKS",
    "MAX_PIXELS",
    "SPLITS",
    "SUFFIXES",
    "Benchmark",
    "Finder",
    "ImageFile",
    "Listing",
    "UnreadableImage",
    "Wanted",
    "dataset_of",
    "exemplar_pictures",
    "find_benchmark",
    "find_images",
    "identify",
    "list_images",
    "load_picture",
    "sample",
    "split_of",
    "walk",
]
