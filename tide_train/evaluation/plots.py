"""The report's figures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tide_train.evaluation.measure import Measurements

_NAMED_CLASSES = 70
_PLOTTED_CONCEPTS = 10
_POINTS = 900
_MARKERS = "o^sDvP*X"


def loss_curves(history: list[dict[str, float]]) -> Figure | None:
    """Each loss before weighting, by step."""
    if not history:
        return None
    names = [name for name in history[0] if name not in ("step", "total")]
    figure = Figure((3 * len(names), 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot([point["step"] for point in history], [point[name] for point in history])
        axes.set(title=f"{name} loss", xlabel="step", ylim=(0, None))
    return figure


def coverage_curves(measured: Sequence[Measurements]) -> Figure | None:
    """Accuracy on the most confident share of each domain."""
    if not measured:
        return None
    figure = Figure((7, 3.6), layout="constrained")
    axes, lines = figure.subplots(), []
    for seen in measured:
        hits = seen.hits[np.argsort(-np.array(seen.confidence), kind="stable")]
        answered = np.arange(1, len(hits) + 1)
        lines += axes.plot(100 * answered / len(hits), 100 * hits.cumsum() / answered)
    axes.set(xlabel="images answered, most confident first (%)", ylabel="accuracy (%)", xlim=(0, 100))
    figure.legend(lines, [seen.domain for seen in measured], loc="outside right upper")
    return figure


def confusion_matrix(seen: Measurements) -> Figure:
    """One domain's. Each row is shaded by its share."""
    pairs = Counter(zip(seen.truth, seen.final, strict=True))
    names = sorted({name for pair in pairs for name in pair})
    counts = np.array([[pairs[truth, answer] for answer in names] for truth in names])
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    side = min(2.6 + len(names) / 6, 14)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title=seen.domain)
    if len(names) <= _NAMED_CLASSES:
        labels = [name[:24] for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=90)
        axes.set_yticks(range(len(names)), labels)
    if len(names) <= 20:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    return figure


def concept_tsne(measured: Sequence[Measurements]) -> Figure | None:
    """Figure 5: the commonest concepts' features, coloured by class and concept, and marked by domain."""
    counts = Counter(name for seen in measured for name, _ in seen.parts)
    names = sorted(name for name, _ in counts.most_common(_PLOTTED_CONCEPTS))
    kept = [[part for part in seen.parts if part[0] in names][: _POINTS // len(measured)] for seen in measured]
    if sum(map(len, kept)) < 5:
        return None
    from sklearn.manifold import TSNE

    vectors = np.stack([vector for parts in kept for _, vector in parts])
    tsne = TSNE(perplexity=min(30, len(vectors) / 4), metric="cosine", init="random", max_iter=500, random_state=0)
    points = np.split(tsne.fit_transform(vectors), np.cumsum([len(parts) for parts in kept]))
    figure = Figure((8, 5.6), layout="constrained")
    axes, colours = figure.subplots(), colormaps["tab10"]
    legend = [Line2D([], [], color=colours(number), linewidth=6) for number in range(len(names))]
    for number, (parts, placed) in enumerate(zip(kept, points, strict=False)):
        marker = _MARKERS[number % len(_MARKERS)]
        shades = [colours(names.index(name)) for name, _ in parts]
        axes.scatter(placed[:, 0], placed[:, 1], s=16, color=shades, marker=marker, lw=0)
        legend.append(Line2D([], [], color="grey", marker=marker, linestyle=""))
    axes.set(xticks=[], yticks=[])
    figure.legend(legend, [*names, *(seen.domain for seen in measured)], loc="outside right upper")
    return figure
