"""What `tide-train benchmark` does not measure. Each command prints lines of JSON for results/classifier.jsonl.

The default recipe was designed on even-numbered images and PACS's design fifths, so these use the others.
"""

import json
import re
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
import typer

from tide_schema import open_set
from tide_schema.images import ImageFile, dataset_of
from tide_train import fit, from_pretrained
from tide_train.data.parts import choose_part
from tide_train.data.views import ImageView
from tide_train.evaluation.measure import Measurements, auroc, measure
from tide_train.inference.explain import enlarge

app = typer.Typer(add_completion=False)

HIDDEN_PATCHES = 16
# ImageNet's numbers of what PACS has too: dogs and their kin, elephants, horses, guitars, people and buildings.
LIKE_PACS = {*range(151, 281), 101, 385, 386, 339, 340, 603, 690, 402, 420, 546, 981, 982, 983, 410, 415, 424, 425, 437}
LIKE_PACS |= {442, 449, 454, 467, 483, 497, 498, 500, 538, 580, 582, 624, 648, 660, 663, 668, 682, 698, 706, 716, 727}
LIKE_PACS |= {743, 762, 788, 799, 825, 832, 853, 858, 860, 865, 873, 884, 900, 904, 912, 915}


def record(measure, model, **figures):
    info = model.info
    about = {"dataset": info.set.dataset.name, "recipe": info.recipe.name, "backbone": info.recipe.backbone}
    about |= {"source": info.sources[0], "drawings": info.drawings}
    print(json.dumps({"measure": measure, **about, **figures}), flush=True)


def unseen(model, data):
    """The images to report on, by domain: those of the targets, or else of the test split."""
    files, found = dataset_of(open_set(model.run.locations.set), data).files, {}
    for file in files:
        if file.domain not in model.info.sources or file.split == "test":
            found.setdefault(file.domain, []).append(file)
    if model.info.set.dataset.name == "pacs":
        return {domain: choose_part(some, "report", None) for domain, some in found.items()}
    odd = re.compile(r"[13579]\D*$")
    return {domain: choose_part((f for f in some if odd.search(f.key)), "all", None) for domain, some in found.items()}


def measured(model, encoder, domain, files):
    seen = Measurements(domain, "target")
    measure(model, encoder, seen, files, {}, "safe")
    return seen


@app.command()
def accuracy(annotations: Path, data: Path, out: Path, backbone: str = "dinov2-small") -> None:
    """Fit `frozen` and `probe` from each domain into OUT/<recipe>-<domain>, and test on odd-numbered images."""
    for recipe in ("frozen", "probe"):
        for source in open_set(annotations).domains:
            options = {"source": source, "recipe": recipe, "backbone": backbone, "data": data, "overwrite": True}
            model = from_pretrained(fit(annotations, out=out / f"{recipe}-{source}", **options))
            encoder = model.encoder(cached=True)
            results = [measured(model, encoder, *each).result() for each in unseen(model, data).items()]
            record("accuracy", model, results=[each.model_dump(mode="json") for each in results])


@app.command()
def unknown(run: Path, data: Path, imagenet: Path, limit: int = 400) -> None:
    """A PACS run's confidence on its targets and on other things. IMAGENET has one n*.JPEG of each ImageNet class."""
    model = from_pretrained(run)
    encoder = model.encoder(cached=True)
    paths = [path for number, path in enumerate(sorted(imagenet.glob("n*.JPEG"))) if number not in LIKE_PACS][1::4]
    others = measured(model, encoder, "other", [ImageFile(p.name, "", "", None, p) for p in paths]).confidence
    targets = [measured(model, encoder, name, files[:limit]).confidence for name, files in unseen(model, data).items()]
    areas = [auroc(np.array(known + others), np.arange(len(known + others)) < len(known)) for known in targets]
    over = {"others_over_half": fmean(each > 0.5 for each in others)}
    over["targets_over_half"] = fmean(each > 0.5 for known in targets for each in known)
    record("unknown", model, others=len(others), auroc=fmean(areas), **over)


@app.command()
def pointing(run: Path, data: Path, truth: Path) -> None:
    """How often a drawn peak is within 5% of the longer side from the part's point in the COCO file TRUTH."""
    model, coco, hits = from_pretrained(run), json.loads(truth.read_text()), []
    encoder, side, names = model.encoder(cached=True), model.network.backbone.side, coco["categories"][0]["keypoints"]
    points = {each["image_id"]: np.reshape(each["keypoints"], (-1, 3)) for each in coco["annotations"]}
    images = {each["file_name"].removeprefix("images/"): each for each in coco["images"]}
    views = [ImageView(file) for files in unseen(model, data).values() for file in files]
    for rows, features in encoder.stream(views, "Pointing"):
        for view, verdict in zip(views[rows], model.judge(encoder, views[rows], features, "safe"), strict=True):
            image = images[view.file.key]
            size = image["width"], image["height"]
            grids = verdict.final.maps.view(-1, side, side).cpu().numpy()
            peaks = {
                name: enlarge(g, size)[1] for name, g in zip(model.concepts[verdict.final.labels], grids, strict=False)
            }
            visible = [(name, (x, y)) for name, (x, y, shown) in zip(names, points[image["id"]], strict=True) if shown]
            for part in {name for name, _ in visible}:
                gaps = [
                    np.hypot(*np.subtract(peaks[part], at)) for name, at in visible if name == part and part in peaks
                ]
                hits.append(min(gaps, default=np.inf) <= 0.05 * max(size))
    record("pointing", model, images=len(views), points=len(hits), share=fmean(hits))


@app.command()
@torch.no_grad()
def faithfulness(run: Path, data: Path, images: int = 45) -> None:
    """How far the class's score falls when its best part is hidden, and when the same shape is hidden elsewhere."""
    model, random, falls = from_pretrained(run), np.random.default_rng(0), []
    encoder, backbone, targets = model.encoder(cached=True), model.network.backbone, unseen(model, data)
    for file in [file for files in targets.values() for file in files[: images // len(targets)]]:
        views, side = [ImageView(file)], backbone.side
        why = model.judge(encoder, views, encoder.encode(views), "none")[0].final
        if not (parts := len(model.concepts[why.labels])):
            continue
        grid = why.maps[why.contributions[:parts].argmax()]
        part = torch.zeros_like(grid).index_fill(0, grid.topk(HIDDEN_PATCHES).indices, 1).view(side, side)
        shifts = (part.roll(divmod(int(shift), side), (0, 1)) for shift in random.permutation(side * side))
        elsewhere = min(shifts, key=lambda moved: float((moved * part).sum()))
        pixels = encoder.pixels(views).to(grid.device)
        hidden = F.interpolate(torch.stack([part, elsewhere])[:, None], pixels.shape[2:]) > 0
        scores = model.decider.evidence(model.network, encoder.run(torch.where(hidden, backbone.mean, pixels))).scores
        falls.append((why.contributions.sum() - scores[:, why.labels]).tolist())
    by_part, by_other = np.array(falls).T
    figures = {"part": by_part.mean(), "elsewhere": by_other.mean(), "part_costs_more": (by_part > by_other).mean()}
    record("faithfulness", model, images=len(falls), **figures)


if __name__ == "__main__":
    app()
