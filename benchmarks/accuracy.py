"""Fill the tables of docs/accuracy.md from the records in benchmarks/results/.

python benchmarks/accuracy.py
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tide_train.evaluation.tables import read_records
from tide_train.results import DomainResult, mean_accuracy
from tide_train.text import percent

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs/accuracy.md"
SOURCES = ("art_painting", "cartoon", "photo", "sketch")
HEADER = ["Art", "Cartoon", "Photo", "Sketch", "Average"]
BACKBONES = {"dinov2-base": "DINOv2-B", "dinov2-small": "DINOv2-S"}
DATASETS = {"pacs": "PACS", "office": "Office", "images": "Birds"}  # A set is named after its images' folder.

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


def records(file, recipe=None, correction=None):
    return [
        each
        for each in read_records(RESULTS / f"pacs-{file}.jsonl")
        if recipe in (None, each.recipe.name) and correction in (None, each.evaluation.correction)
    ]


def resnet(recipe, correction="safe", batch=8):
    return records("paper", recipe if batch == 32 else f"{recipe}-batch-{batch}", correction=correction)


def pairs(chosen):
    return [target for record in chosen for target in record.evaluation.targets]


def mean(chosen, figure):
    """Over the source and target pairs that have the figure."""
    values = [value for pair in pairs(chosen) if (value := getattr(pair, figure)) is not None]
    return fmean(values) if values else None


def by_source(chosen, figure):
    means = [mean([each for each in chosen if each.source == source], figure) for source in SOURCES]
    return list(map(percent, [*means, None if None in means else fmean(means)]))


def number(value, digits=2):
    return "-" if value is None else f"{value:.{digits}f}"


def lines(measure, **wanted):
    found = map(json.loads, (RESULTS / "classifier.jsonl").read_text().splitlines())
    return [line for line in found if line["measure"] == measure and wanted.items() <= line.items()]


def on_pacs():
    """The records of the default recipe and its baseline, by title."""
    groups = defaultdict(list)
    for record in records("frozen"):
        marked = any(stage.name == "bundled" for stage in record.set.provenance.exemplars)
        maps = "default set" if marked else "drawn set"
        groups[f"{BACKBONES[record.recipe.backbone]}, `{record.recipe.name}`, {maps}"].append(record)
    return groups


def default():
    yield ["Method", "Images a target", *HEADER, "Before correction"]
    for title, chosen in on_pacs().items():
        cells, average = by_source(chosen, "after")[:-1], mean_accuracy(pairs(chosen), "after")
        yield [title, str(chosen[0].evaluation.limit or "All"), *cells, str(average), percent(mean(chosen, "before"))]


def other_datasets():
    yield ["Dataset", "Backbone", "Test images", "`frozen`", "`probe`"]
    for dataset, backbone in dict.fromkeys((line["dataset"], line["backbone"]) for line in lines("accuracy")):
        cells = []
        for recipe in ("frozen", "probe"):
            chosen = lines("accuracy", dataset=dataset, backbone=backbone, recipe=recipe)
            results = [DomainResult(**result) for line in chosen for result in line["results"]]
            cells.append(str(mean_accuracy(results, "after")))
        images = sum({result.domain: result.images for result in results}.values())
        yield [DATASETS.get(dataset, dataset), BACKBONES[backbone], str(images), *cells]


def explanations():
    yield ["Measure", "Dataset", "Images", "Result"]
    for line in lines("pointing"):
        result = f"{percent(line['share'])}% of {line['points']} visible parts"
        yield ["The peak is on the true point", DATASETS[line["dataset"]], str(line["images"]), result]
    for line in lines("faithfulness"):
        result = (
            f"The score falls by {line['part']:.2f}, against {line['elsewhere']:.2f} elsewhere. "
            f"It falls more in {100 * line['part_costs_more']:.0f}% of images"
        )
        yield ["The best part is hidden", DATASETS[line["dataset"]], str(line["images"]), result]


def unknown():
    yield ["Model", "AUROC", "From photo", "Other things over 0.5 (%)", "Targets over 0.5 (%)"]
    chosen = lines("unknown")
    areas = [fmean(line["auroc"] for line in chosen), *(line["auroc"] for line in lines("unknown", source="photo"))]
    shares = (fmean(line[f"{kind}_over_half"] for line in chosen) for kind in ("others", "targets"))
    yield ["DINOv2-S, `frozen`, default set", *(number(area, 3) for area in areas), *map(percent, shares)]


def corrections():
    yield ["Model", "Correction", "Pairs", "Mean gain", "Worst", "Best", "Flagged", "Fixed", "Broken"]
    rows = [(title, chosen) for title, chosen in on_pacs().items() if chosen[0].recipe.uses_concepts]
    rows += [("ResNet-18, `paper`", resnet("paper", each)) for each in ("safe", "paper")]
    rows += [("ResNet-18, `paper-drawings`", resnet("paper-drawings"))]
    for title, chosen in rows:
        gains = [100 * (pair.after - pair.before) for pair in pairs(chosen)]
        spread = (f"{gain:+.2f}" for gain in (fmean(gains), min(gains), max(gains)))
        shares = (percent(mean(chosen, figure)) for figure in ("flagged", "fixed", "broken"))
        yield [title, f"`{chosen[0].evaluation.correction}`", str(len(gains)), *spread, *shares]


def confidence():
    yield ["Model", "AUROC", "Worst pair"]
    for title, chosen in (on_pacs() | {"ResNet-18, `paper`": resnet("paper")}).items():
        worst = min(pair.auroc for pair in pairs(chosen) if pair.auroc is not None)
        yield [title, number(mean(chosen, "auroc"), 3), number(worst, 3)]


def reproduction():
    yield ["ResNet-18", "Batch", *HEADER]
    for batch in (32, 8):
        yield ["`paper`, before correction", str(batch), *by_source(resnet("paper", batch=batch), "before")]
        for correction, name in (("paper", "Algorithm 1"), ("safe", "the safe correction")):
            yield [f"`paper`, after {name}", str(batch), *by_source(resnet("paper", correction, batch), "after")]
    yield ["`erm-aug`: the views, without concepts", "8", *by_source(resnet("erm-aug", "none"), "before")]
    for figure, name in (("before", "before correction"), ("after", "after the safe correction")):
        yield [f"`paper-drawings` (ours), {name}", "8", *by_source(resnet("paper-drawings"), figure)]
    for name, figures in PAPER.items():
        yield [name, "-", *map(number, figures)]


def from_photo():
    yield ["Recipe", "Losses", "Before", "Paper", "Algorithm 1", "Paper", "Safe", "Overlap", "Paper", "IoU"]
    for recipe, (losses, before, after, overlap) in PAPER_FROM_PHOTO.items():
        chosen = records("short", recipe)
        masked, safe = (mean(records("short", recipe, correction=each), "after") for each in ("paper", "safe"))
        accuracies = [percent(mean(chosen, "before")), number(before), percent(masked), number(after), percent(safe)]
        yield [
            f"`{recipe}`",
            losses,
            *accuracies,
            *map(number, (mean(chosen, "overlap"), overlap, mean(chosen, "iou"))),
        ]


TABLES = (default, other_datasets, explanations, unknown, confidence, corrections, reproduction, from_photo)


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
