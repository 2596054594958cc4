"""The built-in benchmarks: where they are, what they hold, and how they lie on disk."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tide_schema.errors import TideError, listed
from tide_schema.format.metadata import DatasetInfo, Skipped
from tide_schema.images.folders import name_images, walk
from tide_schema.images.hub_images import Subset, list_hub_dataset
from tide_schema.images.listing import Listing
from tide_schema.images.splits import Place, split_of
from tide_schema.names import canonical, lookup


@dataclass(frozen=True)
class Benchmark:
    """A public dataset. `counts` holds the published number of images in each domain.

    `aliases` are other folder names of its domains and classes. With `subset`, the benchmark is only these classes
    and domains of a larger dataset, whose splits come from list files.
    """

    info: DatasetInfo
    counts: dict[str, int]
    classes: list[str]
    repo: str | None = None
    revision: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    subset: Subset | None = None

    def spell(self, folder: str, known: list[str]) -> str | None:
        """The one of the `known` domains or classes that a folder's name stands for."""
        return lookup(self.aliases.get(canonical(folder), folder), known)


def _info(name: str, terms: str, key: str, **paper: str) -> DatasetInfo:
    fields = ",\n".join(f"  {member} = {{{value}}}" for member, value in paper.items())
    return DatasetInfo(
        name=name,
        kind="builtin",
        terms=f"{terms} Its images belong to their owners and are not in this set.",
        citation=f"@inproceedings{{{key},\n{fields}\n}}",
    )


_OFFICE_HOME = """alarm_clock backpack batteries bed bike bottle bucket calculator calendar candles chair clipboards
computer couch curtains desk_lamp drill eraser exit_sign fan file_cabinet flipflops flowers folder fork glasses hammer
helmet kettle keyboard knives lamp_shade laptop marker monitor mop mouse mug notebook oven pan paper_clip pen pencil
postit_notes printer push_pin radio refrigerator ruler scissors screwdriver shelf sink sneakers soda speaker spoon table
telephone toothbrush toys trash_can tv webcam"""
_DOMAINNET = """airplane ambulance apple backpack banana bathtub bear bed bee bicycle bird book bridge bus butterfly
cake calculator camera car cat chair clock cow dog dolphin donut drums duck elephant fence fork horse house rabbit
scissors sheep strawberry table telephone truck"""
_DOMAINNET_COUNTS = {"clipart": 5323, "painting": 9636, "real": 23084, "sketch": 7936}
_VLCS = ["bird", "car", "chair", "dog", "person"]

BENCHMARKS = {
    "pacs": Benchmark(
        _info(
            "pacs",
            "PACS is for non-commercial research.",
            "li2017deeper",
            title="Deeper, Broader and Artier Domain Generalization",
            author="Li, Da and Yang, Yongxin and Song, Yi-Zhe and Hospedales, Timothy M.",
            booktitle="ICCV",
            year="2017",
        ),
        counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        classes=["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
        repo="flwrlabs/pacs",
        revision="394113073258ead631f617d2e13bb377c0715c4b",
    ),
    "vlcs": Benchmark(
        _info(
            "vlcs",
            "VLCS draws on PASCAL VOC 2007, LabelMe, Caltech-101 and SUN09, each under its own terms.",
            "fang2013unbiased",
            title="Unbiased Metric Learning: On the Utilization of Multiple Datasets and Web Images for Softening Bias",
            author="Fang, Chen and Xu, Ye and Rockmore, Daniel N.",
            booktitle="ICCV",
            year="2013",
        ),
        counts={"caltech101": 1415, "labelme": 2656, "sun09": 3282, "voc2007": 3376},
        classes=_VLCS,
        aliases={"caltech": "caltech101", "sun": "sun09", "pascal": "voc2007"}
        | {str(number): label for number, label in enumerate(_VLCS)},
    ),
    "officehome": Benchmark(
        _info(
            "officehome",
            "Office-Home is for non-commercial research and education.",
            "venkateswara2017deep",
            title="Deep Hashing Network for Unsupervised Domain Adaptation",
            author="Venkateswara, Hemanth and Eusebio, Jose and Chakraborty, Shayok and Panchanathan, Sethuraman",
            booktitle="CVPR",
            year="2017",
        ),
        counts={"art": 2427, "clipart": 4365, "product": 4439, "real_world": 4357},
        classes=_OFFICE_HOME.split(),
        repo="flwrlabs/office-home",
        revision="d430d44779e929b335be368ab3456484e5de36bb",
    ),
    "domainnet": Benchmark(
        _info(
            "domainnet",
            "DomainNet is for non-commercial research and education.",
            "peng2019moment",
            title="Moment Matching for Multi-Source Domain Adaptation",
            author="Peng, Xingchao and Bai, Qinxun and Xia, Xide and Huang, Zijun and Saenko, Kate and Wang, Bo",
            booktitle="ICCV",
            year="2019",
        ),
        counts=_DOMAINNET_COUNTS,
        classes=_DOMAINNET.split(),
        repo="wltjr1007/DomainNet",
        revision="ee20570ae7a29c51571e55a9a17983f7625295d6",
        subset=Subset(
            classes=_DOMAINNET.split(),
            domains=list(_DOMAINNET_COUNTS),
            numbered_domains=["clipart", "infograph", "painting", "quickdraw", "real", "sketch"],
        ),
    ),
}


def find_benchmark(dataset: str | Path) -> Benchmark | None:
    """The benchmark that a `DATASET` argument names, as in `officehome` or `Office-Home`. A `Path` names none."""
    name = lookup(dataset, BENCHMARKS) if isinstance(dataset, str) else None
    return BENCHMARKS[name] if name else None


def list_benchmark(benchmark: Benchmark, copy: Path | None) -> Listing:
    """List a benchmark from a copy on disk, or else from the Hub at its pinned revision."""
    if copy:
        return _list_copy(benchmark, copy)
    if benchmark.repo is None:
        raise TideError(
            "VLCS has no established copy on the Hub. Download it by the link in DATASETS.md of "
            "https://github.com/KaiyangZhou/Dassl.pytorch, or with domainbed/scripts/download.py of "
            "https://github.com/facebookresearch/DomainBed (whose link is reported dead). "
            "Unpack it, and give its folder with --data."
        )
    info = benchmark.info.model_copy(update={"revision": benchmark.revision})
    return list_hub_dataset(benchmark.repo, info, benchmark.subset)


def _list_copy(benchmark: Benchmark, folder: Path) -> Listing:
    """List a copy, whatever folders it is wrapped in and whatever lies beside its domains."""
    name, domains = benchmark.info.name, list(benchmark.counts)
    found: dict[Place, list[Path]] = {}
    roots = set()
    for place, paths in walk(folder).items():
        for level in range(len(place) - 1):
            if domain := benchmark.spell(place[level], domains):
                label = benchmark.spell(place[-1], benchmark.classes)
                if label or not benchmark.subset:
                    roots.add(place[:level])
                    named = (domain, *place[level + 1 : -1], label or place[-1])
                    if found.setdefault(named, paths) is not paths and len(roots) == 1:
                        raise TideError(
                            f"{found[named][0].parent} and {paths[0].parent} both hold {'/'.join(named)}. Keep one."
                        )
                break
    if not found:
        raise TideError(
            f"{folder} holds none of {name}'s domains ({', '.join(domains)}) with its classes. "
            "Point --data at the folder that does."
        )
    if len(roots) > 1:
        copies = " and ".join(str(folder.joinpath(*root)) for root in sorted(roots))
        raise TideError(f"There are several copies of {name}: {copies}. Point --data at one.")
    found, unlisted = _without_full(found), list[Skipped]()
    if benchmark.subset:
        found, unlisted = _split_by_lists(found, folder.joinpath(*roots.pop()))
    listing = name_images(found, benchmark.info, folder, unlisted)
    if unknown := sorted(set(listing.classes) - set(benchmark.classes)):
        raise TideError(
            f"{folder} has folders that are not classes of {name} ({', '.join(benchmark.classes)}). "
            f"Rename each to the class that it holds, or move it out of the dataset:{listed(unknown)}"
        )
    return listing


def _without_full(found: dict[Place, list[Path]]) -> dict[Place, list[Path]]:
    """Dassl's `full` repeats `train` and `crossval`. It stands for `train` only where that is missing."""
    trained = {place[0] for place in found if canonical(place[1]) == "train" and len(place) == 3}
    whole = {place[0] for place in found if canonical(place[1]) == "full" and len(place) == 3} - trained
    kept: dict[Place, list[Path]] = {}
    for place, paths in found.items():
        split = canonical(place[1]) if len(place) == 3 else ""
        if split == "full":
            if place[0] in whole:
                kept[place[0], "train", place[2]] = paths
        elif not (place[0] in whole and split_of(split) == "val"):
            kept[place] = paths
    return kept


def _split_by_lists(found: dict[Place, list[Path]], root: Path) -> tuple[dict[Place, list[Path]], list[Skipped]]:
    """Divide each domain that has list files by them. Also gives the images that those leave out."""
    splits = {domain: _listed_splits(root, domain) for domain in {place[0] for place in found}}
    divided, unlisted = defaultdict(list), []
    for place, paths in found.items():
        domain, label = place[0], place[-1]
        for path in paths:
            if len(place) > 2 or not splits[domain]:
                divided[place].append(path)
            elif split := splits[domain].get(path.stem):
                divided[domain, split, label].append(path)
            else:
                unlisted.append(Skipped(key=f"{domain}/{label}/{path.name}", reason="in neither split's list"))
    if not divided:
        raise TideError(f"The split lists in {root} name none of its images. Replace them with DomainNet's own.")
    return divided, unlisted


def _listed_splits(root: Path, domain: str) -> dict[str, str]:
    """The split of each file's stem, which is unique in DomainNet. The subset's own lists come first."""
    for ending in ("_mini.txt", ".txt"):
        for folder in (root, root / "splits", root / "image_list"):
            lists = {split: folder / f"{domain}_{split}{ending}" for split in ("train", "test")}
            if all(path.is_file() for path in lists.values()):
                return {
                    word.rpartition("/")[2].rpartition(".")[0]: split
                    for split, path in lists.items()
                    for word in path.read_text(encoding="utf-8", errors="replace").split()
                    if "/" in word
                }
    return {}
