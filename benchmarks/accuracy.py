"""Fill the tables of docs/accuracy.md from the records in benchmarks/results/.

python benchmarks/accuracy.py
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tide_train.evaluation.tables import read_records
from tide_train.results import describe_subset
from tide_train.text import percent

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs/accuracy.md"
SOURCES = ("art_painting", "cartoon", "photo", "sketch")
HEADER = ["Art", "Cartoon", "Photo", "Sketch", "Average"]
BACKBONES = {"dinov2-base": "DINOv2-B", "dinov2-small": "DINOv2-S", "resnet18": "ResNet-18"}

# As printed in the paper's Tables 1a, 2 and 3 and in A.5. Lists follow HEADER.
PAPER = {
    "The paper, before correction": [80.28, 82.91, 65.37, 66.12, 73.67],
    "The paper, after Algorithm 1": [86.24, 86.37, 74.36, 73.11, 80.02],
    "PromptD, the best earlier method in the paper": [78.77, 82.69, 60.09, 62.94, 71.87],
}
PAPER_FROM_PHOTO = {  # The losses, then accuracy before and after Algorithm 1, and overlap.
    "erm": ("class", 33.65, None, None),
    "erm-aug": ("class, with views", None, None, None),
    "paper-k": ("class, concept", 33.81, None, None),
    "paper-k-csa": ("class, concept, saliency", 34.27, None, None),
    "paper-k-lcc": ("class, concept, contrast", 64.91, 26.44, 0.19),
    "paper": ("all four", 65.37, 74.36, 0.71),
}


def records(file, recipe=None, backbone=None, correction=None, source=None):
    wanted = recipe, backbone, correction, source
    return [
        each
        for each in read_records(RESULTS / f"pacs-{file}.jsonl")
        for has in [(each.recipe.name, each.recipe.backbone, each.evaluation.correction, each.source)]
        if all(want in (None, value) for want, value in zip(wanted, has, strict=True))
    ]


def pairs(chosen):
    return [target for record in chosen for target in record.evaluation.targets]


def mean(chosen, figure):
    """Over the source and target pairs that have the figure."""
    values = [value for pair in pairs(chosen) if (value := getattr(pair, figure)) is not None]
    return fmean(values) if values else None


def by_source(chosen, figure):
    means = [mean([each for each in chosen if each.source == source], figure) for source in SOURCES]
    return list(map(percent, [*means, fmean(means)]))


def number(value, digits=2):
    return "-" if value is None else f"{value:.{digits}f}"


def probes(backbone, tuned_on):
    lines = map(json.loads, (RESULTS / "pacs-probe.jsonl").read_text().splitlines())
    chosen = {line["source"]: line for line in lines if (line["backbone"], line["tuned_on"]) == (backbone, tuned_on)}
    return [chosen[source] for source in SOURCES]


def default():
    yield ["Method", *HEADER, "Average by seed"]
    for backbone in ("dinov2-base", "dinov2-small"):
        chosen, name = records("frozen", backbone=backbone), BACKBONES[backbone]
        seeds = [[each for each in chosen if each.seed == seed] for seed in sorted({each.seed for each in chosen})]
        for figure, title in (("after", f"**{name}, `frozen`**"), ("before", "The same, before correction")):
            yield [title, *by_source(chosen, figure), ", ".join(percent(mean(each, figure)) for each in seeds)]
        for tuned_on, title in (("design", "the targets' design fifths"), ("source", "the source")):
            means = [fmean(line["targets"].values()) for line in probes(backbone, tuned_on)]
            yield [f"Linear probe, tuned on {title}", *map(percent, [*means, fmean(means)]), ""]
    for name, figures in list(PAPER.items())[:2]:
        yield [f"{name} (ResNet-18)", *map(number, figures), ""]


def ablations():
    yield ["DINOv2-S, seed 0, before correction", *HEADER, "IoU"]
    groups = defaultdict(list)
    for record in [each for each in records("frozen", backbone="dinov2-small") if each.seed == 0] + records(
        "ablations"
    ):
        groups[record.recipe.name].append(record)
    for name, chosen in groups.items():
        yield [f"`{name}`", *by_source(chosen, "before"), number(mean(chosen, "iou"))]


def controls():
    yield ["Seed 0, before correction", *HEADER]
    for backbone in ("dinov2-base", "dinov2-small"):
        ours = [each for each in records("frozen", backbone=backbone) if each.seed == 0]
        yield [f"{BACKBONES[backbone]}, concepts", *by_source(ours, "before")]
        for name, title in (("clusters", "k-means clusters"), ("shuffled", "maps shuffled between images")):
            chosen = [r for r in records("controls", backbone=backbone) if r.set.provenance.matcher.name == name]
            yield [f"{BACKBONES[backbone]}, {title}", *by_source(chosen, "before")]


def corrections():
    yield ["Model", "Correction", "Pairs", "Mean gain", "Worst", "Best", "Flagged", "Fixed", "Broken"]
    rows = [("frozen", "dinov2-base", "safe"), ("frozen", "dinov2-small", "safe")]
    for recipe, backbone, correction in [*rows, ("paper", "resnet18", "safe"), ("paper", "resnet18", "paper")]:
        chosen = records(recipe, recipe, backbone, correction)
        gains = [100 * (pair.after - pair.before) for pair in pairs(chosen)]
        spread = (f"{gain:+.2f}" for gain in (fmean(gains), min(gains), max(gains)))
        shares = (percent(mean(chosen, figure)) for figure in ("flagged", "fixed", "broken"))
        yield [f"{BACKBONES[backbone]}, `{recipe}`", f"`{correction}`", str(len(gains)), *spread, *shares]


def confidence():
    yield ["Model", "Confidence", "Worst pair", "Its class head's softmax", "The tuned probe's softmax"]
    for recipe, backbone in (("frozen", "dinov2-base"), ("frozen", "dinov2-small"), ("paper", "resnet18")):
        chosen, probe = records(recipe, recipe, backbone, "safe"), None
        if recipe == "frozen":
            probe = fmean(
                filter(None, (each for line in probes(backbone, "design") for each in line["auroc"].values()))
            )
        worst = min(pair.auroc for pair in pairs(chosen) if pair.auroc is not None)
        figures = mean(chosen, "auroc"), worst, mean(chosen, "softmax_auroc"), probe
        yield [f"{BACKBONES[backbone]}, `{recipe}`", *(number(each, 3) for each in figures)]


def reproduction():
    yield ["ResNet-18", *HEADER]
    yield ["Ours, before correction", *by_source(records("paper", "paper", correction="safe"), "before")]
    for correction, name in (("paper", "Algorithm 1"), ("safe", "the safe correction")):
        yield [f"Ours, after {name}", *by_source(records("paper", "paper", correction=correction), "after")]
    for name, figures in PAPER.items():
        yield [name, *map(number, figures)]


def from_photo():
    yield ["Recipe", "Losses", "Before", "Paper", "Algorithm 1", "Paper", "Safe", "Overlap", "Paper", "IoU"]
    for recipe, (losses, before, after, overlap) in PAPER_FROM_PHOTO.items():
        chosen = records("paper", recipe, source="photo")
        masked, safe = (mean(records("paper", recipe, None, each, "photo"), "after") for each in ("paper", "safe"))
        accuracies = [percent(mean(chosen, "before")), number(before), percent(masked), number(after), percent(safe)]
        yield [
            f"`{recipe}`",
            losses,
            *accuracies,
            *map(number, (mean(chosen, "overlap"), overlap, mean(chosen, "iou"))),
        ]


def settings():
    yield ["Records", "Backbone", "Input", "Schedule", "Seeds", "Images of each target", "Hardware"]
    seeds = defaultdict(set)
    for file in ("frozen", "ablations", "controls", "paper"):
        for record in records(file):
            recipe, plan, result = record.recipe, record.recipe.schedule, record.evaluation
            backbone = f"{BACKBONES[recipe.backbone]}, {'frozen' if recipe.frozen else 'fine-tuned'}"
            schedule = f"{plan.steps} steps of {plan.batch_size}, {plan.warmup_steps} of warm-up"
            start = f"`pacs-{file}.jsonl`", backbone, f"{recipe.image_size} px", schedule
            seeds[start, (describe_subset(result.part, result.limit), record.hardware)].add(record.seed)
    for (start, end), each in seeds.items():
        yield [*start, ", ".join(map(str, sorted(each))), *end]


TABLES = (default, ablations, controls, corrections, confidence, reproduction, from_photo, settings)


def filled(page):
    """The page, with the table under each `<!-- NAME -->` made again."""
    for table in TABLES:
        header, *body = table()
        rule = ["--:" if re.match(r"[-+\d]", cell) and " of " not in cell else "---" for cell in body[0]]
        text = "\n".join([f"| {' | '.join(header)} |", f"|{'|'.join(rule)}|", *(f"| {' | '.join(r)} |" for r in body)])
        page, count = re.subn(rf"(<!-- {table.__name__} -->\n\n)(\|.*\n)*", rf"\g<1>{text}\n", page)
        if count != 1:
            raise ValueError(f"The page must have one <!-- {table.__name__} -->.")
    return page


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
