"""Try the readings of Algorithm 1 that the paper allows, on the design fifths. Nothing is trained again.

    python benchmarks/algorithm_1.py sweep RUN PACS     # a `paper` run from photo; writes results/algorithm-1.json
    python benchmarks/algorithm_1.py plot               # draws docs/images/algorithm-1.png from that

What is hidden in each round does not depend on the distances, so one series of rounds serves every reading and δ.
"""

import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
import typer
from matplotlib.figure import Figure
from torch import Tensor

from tide_schema import open_set
from tide_schema.images import dataset_of
from tide_train import from_pretrained
from tide_train.data.origin import source_of
from tide_train.data.parts import choose_part
from tide_train.data.source import labels_and_maps
from tide_train.data.views import ImageView
from tide_train.evaluation.measure import auroc
from tide_train.model.concepts import pool
from tide_train.model.moments import Moments
from tide_vision import Tokens

RECORD = Path(__file__).parent / "results/algorithm-1.json"
PLOT = Path(__file__).parents[1] / "docs/images/algorithm-1.png"
DELTAS = (0.02, 0.04, 0.06, 0.08, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
THRESHOLDS = (0.3, 0.5, 0.7)

app = typer.Typer(add_completion=False)


class Distance(NamedTuple):
    """How a class is measured against its signatures."""

    pooled_by: str
    signed_by: str
    counted: str
    combined: str


class Search(NamedTuple):
    """How the rounds go. `features` are those that line 14 pools, and `accepts` is line 16."""

    hides: str
    threshold: float
    features: str
    accepts: str


POOLED_BY, SIGNED_BY = ("saliency", "binary saliency"), ("maps", "saliency")
DISTANCES = [Distance(*each) for each in product(POOLED_BY, SIGNED_BY, ("all", "visible"), ("worst", "mean", "best"))]
OURS = Distance("saliency", "maps", "all", "best")
HIDES = ("pixels", "features", "other pixels")
SEARCHES = [Search(*each) for each in product(HIDES, THRESHOLDS, ("masked", "first"), ("any concept", "the class"))]


def pooled(network, features, under, labels, by):
    """(image, slot, channel): the patches `under` each concept's saliency in `features`."""
    saliency = network.concept_saliency(features, labels)
    return pool(under.patches, saliency if by == "saliency" else (saliency >= 0.5).float())


def make_signatures(model, encoder, source):
    """(concept, channel) for each way to pool and to sign. Those from the maps are the run's own."""
    network = model.network
    sums = {by: Moments(*model.decider.concepts.shape) for by in POOLED_BY}
    for rows, features in encoder.stream([each.view for each in source.train], "Signing"):
        labels, maps = labels_and_maps(source.train[rows], network.concepts, network.backbone.side, encoder.device)
        shown = maps.any(2)
        for by, moments in sums.items():
            found = pooled(network, features, features, labels, by)[shown]
            moments.add(found, network.concept_of[labels][shown], torch.ones(len(found)))
    own = {(by, "maps"): model.decider.concepts for by in POOLED_BY}
    return own | {(by, "saliency"): moments.means.float().to(encoder.device) for by, moments in sums.items()}


def rounds(network, encoder, pixels, first, hides, threshold, count):
    """The features of the picture as it is, and then after each round of hiding."""
    backbone, features, side = network.backbone, first, network.backbone.side
    size = (side, side) if hides == "features" else pixels.shape[2:]
    hidden = torch.zeros(len(pixels), 1, *size, dtype=torch.bool, device=pixels.device)
    yield first
    for _ in range(count):
        saliency = network.class_saliency(features, network.class_logits(features).argmax(1))
        region = F.interpolate(saliency.view(-1, 1, side, side), size, mode="bilinear") >= threshold
        region = ~region if hides == "other pixels" else region
        rows = (region & ~hidden).flatten(1).any(1).nonzero()[:, 0]
        hidden |= region
        if hides == "features":
            features = first._replace(patches=first.patches * ~hidden.flatten(1)[..., None])
        elif len(rows):
            seen = encoder.run(torch.where(hidden[rows], backbone.mean, pixels[rows]))
            features = Tokens(*(old.index_copy(0, rows, new) for old, new in zip(features, seen, strict=True)))
        yield features


def observe(network, signatures, features, first):
    """One round's classes, the concepts that count, and their distances under every way to measure them."""
    labels = network.class_logits(features).argmax(1)
    concepts, filled = network.concept_of[labels], network.filled[labels]
    visible = filled & (network.concept_logits(features).gather(1, concepts) > 0)
    seen = {"labels": labels, "all": filled, "visible": visible}
    for (by, signed), (name, under) in product(signatures, {"masked": features, "first": first}.items()):
        found = pooled(network, features, under, labels, by)
        seen[by, signed, name] = 1 - F.cosine_similarity(found, signatures[by, signed][concepts], dim=2)
    return seen


def joined(parts, join):
    return {key: join([part[key] for part in parts]) for key in parts[0]}


def class_distance(seen, distance: Distance, features: str) -> Tensor:
    """(image, round). A class none of whose concepts counts is at a distance of 1."""
    values, counted = seen[distance.pooled_by, distance.signed_by, features], seen[distance.counted]
    combined = {
        "worst": values.where(counted, 0).amax(2),
        "mean": (values * counted).sum(2) / counted.sum(2),
        "best": values.where(counted, 2).amin(2),
    }
    return combined[distance.combined].where(counted.any(2), 1)


def corrected(seen, distance: Distance, search: Search, delta: float) -> Tensor:
    """(image,): the final classes."""
    later = distance._replace(combined="best") if search.accepts == "any concept" else distance
    stands = class_distance(seen, later, search.features) <= delta
    stands[:, 0] = class_distance(seen, distance, "first")[:, 0] <= delta
    return seen["labels"].gather(1, stands.byte().argmax(1, keepdim=True))[:, 0]  # The first class if none stands.


def percentage(hits: Tensor) -> float:
    return round(100 * hits.float().mean().item(), 1)


def write_record(model, seen, images: list[tuple[str, str]]) -> None:
    """Every distance with its best search, and every search with our distance. `images` has domains and classes."""
    truth, source = torch.tensor([model.classes.index(label) for _, label in images]), model.info.sources[0]
    domains = {name: torch.tensor([domain == name for domain, _ in images]) for name in ("sketch", source)}
    targets, unhidden = ~domains[source], next(iter(seen.values()))
    right = unhidden["labels"][:, 0] == truth

    def accuracy(distance, search):
        return [percentage((corrected(seen[search[:2]], distance, search, d) == truth)[targets]) for d in DELTAS]

    def of_distance(distance):
        far = class_distance(unhidden, distance, "first")[:, 0]
        return {
            "distance": distance,
            "auroc": round(auroc(-far[targets].numpy(), right[targets].numpy()), 3),
            "flagged": {name: [percentage(far[rows] > d) for d in DELTAS] for name, rows in domains.items()},
            "best_accuracy": max(max(accuracy(distance, search)) for search in SEARCHES),
        }

    def next_is_true(labels):
        """Of the wrong answers, the share for which the first other class that hiding brings up is the true one."""
        other = labels.gather(1, (labels != labels[:, :1]).byte().argmax(1, keepdim=True))[:, 0]
        return percentage((other == truth)[targets & ~right])

    record = {
        "recipe": model.info.recipe.model_dump(mode="json"),
        "source": source,
        "images": int(targets.sum()),
        "before": percentage(right[targets]),
        "deltas": DELTAS,
        "distances": list(map(of_distance, DISTANCES)),
        "searches": [{"search": search, "accuracy": accuracy(OURS, search)} for search in SEARCHES],
        "next_is_true": [[*way, next_is_true(each["labels"])] for way, each in seen.items()],
    }
    RECORD.write_text(json.dumps(record) + "\n")


@app.command()
@torch.no_grad()
def sweep(run: Path, data: Path, limit: int = 120) -> None:
    """Measure every reading on `limit` images of each target, and what it flags of the source's held-out images."""
    model = from_pretrained(run)
    network, encoder, annotations = model.network, model.encoder(cached=False), open_set(model.run.locations.set)
    source, listing = source_of(model.run, annotations, data), dataset_of(annotations, data)
    signatures = make_signatures(model, encoder, source)
    by_domain = (
        (f for f in listing.files if f.domain == name) for name in listing.domains if name not in source.domains
    )
    files = [file for some in by_domain for file in choose_part(some, "design", limit)]
    files += [each.file for each in source.held_out]
    views, ways = list(map(ImageView, files)), list(product(HIDES, THRESHOLDS))

    def follow(rows, first):
        pixels = encoder.pixels([views[row] for row in rows]).to(encoder.device)
        series = (rounds(network, encoder, pixels, first, *way, model.info.recipe.masking.rounds) for way in ways)
        looks = ([observe(network, signatures, features, first) for features in each] for each in series)
        return [joined(each, lambda column: torch.stack(column, 1).cpu()) for each in looks]

    batches = [found for _, found in encoder.apply(follow, views, "Hiding", {})]
    seen = {way: joined(parts, torch.cat) for way, parts in zip(ways, zip(*batches, strict=True), strict=True)}
    write_record(model, seen, [(file.domain, file.label) for file in files])


@app.command()
def plot() -> None:
    """Draw what is flagged, and what the correction gains, against δ."""
    record, figure = json.loads(RECORD.read_text()), Figure((11, 4.4), layout="constrained")
    flags, gains = figure.subplots(1, 2, sharex=True)
    rules = {"worst": "Any concept is beyond δ", "mean": "Their mean is", "best": "Every concept is (ours)"}
    for each in record["distances"]:
        if (distance := Distance(*each["distance"]))[:3] == OURS[:3]:
            (line,) = flags.plot(DELTAS, each["flagged"]["sketch"], label=rules[distance.combined])
            flags.plot(DELTAS, each["flagged"][record["source"]], ":", color=line.get_color())
    flags.plot(0.1, 27.8, "k*", markersize=12, label="The paper, on sketches")
    flags.set(title="Flagged: sketches, and held-out photos (dotted)", ylabel="Images (%)")
    names = dict(zip(HIDES, ("Hide the salient pixels (ours)", "Hide their features", "Hide the rest"), strict=True))
    for each in record["searches"]:
        if (search := Search(*each["search"]))[2:] == ("first", "any concept"):
            style = {"color": f"C{3 + HIDES.index(search.hides)}", "ls": (":", "-", "--")[THRESHOLDS.index(search[1])]}
            change = [accuracy - record["before"] for accuracy in each["accuracy"]]
            gains.plot(DELTAS, change, label=names[search.hides] if search.threshold == 0.5 else None, **style)
    gains.plot(0.1, 74.36 - 65.37, "k*", markersize=12, label="The paper")
    gains.set(title="Gain at thresholds 0.3 (dotted), 0.5 and 0.7 (dashed)", ylabel="Points of accuracy")
    for axes in (flags, gains):
        axes.set_xlabel("δ")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    figure.savefig(PLOT, dpi=100)


if __name__ == "__main__":
    app()
