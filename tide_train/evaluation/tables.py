"""Results in the layout of the paper's tables: a row for each method and a column for each source."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tide_schema.errors import TideError
from tide_schema.format import Stage
from tide_train.recipes import Recipe
from tide_train.results import Accuracy, DomainResult, Evaluation, When, describe_subset, mean_accuracy
from tide_train.runs import SetInfo, caveat
from tide_train.text import percent, printable

FORMATS = ("markdown", "csv", "latex")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


class Record(BaseModel):
    """One line of `results.jsonl`: a run from one source, and its evaluation."""

    source: str
    seed: int
    recipe: Recipe
    set: SetInfo
    borrowed: bool
    own_exemplars: int = 0
    drawings: int = 0
    signatures_sha256: str | None = None
    """Identifies the model, since the signatures are sealed to its weights."""
    hardware: str | None = None
    evaluation: Evaluation


def read_records(path: Path) -> list[Record]:
    """The records in a `results.jsonl`."""
    try:
        return [Record.model_validate_json(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValidationError as error:
        raise TideError(f"{path} is damaged: {error.errors()[0]['msg']}. Move it away to evaluate again.") from error


def check_format(format: str) -> None:
    """Refuse a name that is not in FORMATS."""
    if format not in FORMATS:
        raise TideError(f"There is no format {format!r}. Choose markdown, csv or latex.")


@dataclass(frozen=True)
class Table:
    """Records of one set, measured on the same images."""

    records: list[Record]

    @property
    def sources(self) -> list[str]:
        return sorted({record.source for record in self.records})

    def accuracies(self) -> dict[str, list[Accuracy | None]]:
        """For each method before and after correction, each source's mean over targets and seeds, then their mean."""
        cells: dict[tuple[str, str], dict[str, list[DomainResult]]] = defaultdict(lambda: defaultdict(list))
        for record in self.records:
            method, result = f"{record.recipe.name} ({record.recipe.backbone})", record.evaluation
            if result.targets:
                cells[method, "none"][record.source] += result.targets
                if result.correction != "none" and record.recipe.uses_concepts:
                    cells[method, result.correction][record.source] += result.targets
        methods = {}
        for (method, correction), results in cells.items():
            columns = [results[source] for source in self.sources]
            columns.append(list(chain(*columns)) if all(columns) else [])
            when: When = "before" if correction == "none" else "after"
            name = method if correction == "none" else f"{method} + {correction} correction"
            methods[name] = [mean_accuracy(column, when) if column else None for column in columns]
        return methods

    def rows(self, cell: Callable[[Accuracy], str] = lambda each: percent(each.share)) -> list[list[str]]:
        """A header, then a row for each of `accuracies`."""
        body = [[name, *(cell(each) if each else "-" for each in row)] for name, row in self.accuracies().items()]
        return [["Method", *self.sources, "Average"], *body]

    @property
    def caption(self) -> str:
        """The recipes, backbones and corrections, how the maps were made, and any caveat."""
        first = self.records[0]
        made = first.set.provenance
        methods = (_method(record.recipe) for record in self.records)
        borrowing = sorted({record.source for record in self.records if record.borrowed})
        sentences = [
            f"Accuracy (%) on {first.set.dataset.name}.",
            "A column is a source, and a cell the mean over the other domains, on "
            f"{describe_subset(first.evaluation.part, first.evaluation.limit)}, with its 95% interval.",
            f"Recipes: {'; '.join(dict.fromkeys(methods))}.",
            f"Seeds: {', '.join(map(str, sorted({record.seed for record in self.records})))}.",
            f"Correction: {', '.join(dict.fromkeys(record.evaluation.correction for record in self.records))}.",
            f"Maps: exemplars from {_stages(*made.exemplars)}; features {_stages(made.features)}; "
            f"matcher {_stages(made.matcher)}{f'; quality {made.quality}' if made.quality else ''}.",
            caveat(borrowing, first.own_exemplars, max(record.drawings for record in self.records)),
        ]
        return printable(" ".join(filter(None, sentences)))

    def render(self, format: str = "markdown") -> str:
        """The table and its caption as `markdown`, `csv` or `latex`."""
        check_format(format)
        if format == "csv":
            low, high = self.rows(lambda each: percent(each.low)), self.rows(lambda each: percent(each.high))
            return _csv(self.rows(), low, high, self.caption)
        rows = [[printable(cell) for cell in row] for row in self.rows(str)]
        return {"markdown": _markdown, "latex": _latex}[format](rows, self.caption)

    def __str__(self) -> str:
        return self.render()


def _method(recipe: Recipe) -> str:
    longer = f" or {recipe.schedule.epochs:g} epochs if longer" if recipe.schedule.epochs else ""
    steps = f", {recipe.schedule.steps:,} steps{longer}" if recipe.trains else ""
    return f"{recipe.name} on {recipe.backbone} at {recipe.image_size} px{steps}"


def _stages(*stages: Stage | None) -> str:
    names = (stage.name + (f" ({by})" if (by := stage.model or stage.made_by) else "") for stage in stages if stage)
    return " and ".join(dict.fromkeys(names)) or "unrecorded"


def _markdown(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    return "\n".join([header, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body, "", escaped(caption)])


def _csv(rows: list[list[str]], low: list[list[str]], high: list[list[str]], caption: str) -> str:
    """The ends of the intervals have their own columns, after the caption."""
    header = [*rows[0], "Caption", *(f"{name} {end}" for end in ("low", "high") for name in rows[0][1:])]
    body = [[*row, caption, *lows[1:], *highs[1:]] for row, lows, highs in zip(rows, low, high, strict=True)][1:]
    buffer = io.StringIO()
    # A spreadsheet would run a name that starts like a formula.
    header = [re.sub(r"^[=+@-]", r"'\g<0>", cell) for cell in header]
    csv.writer(buffer, lineterminator="\n").writerows(map(printable, row) for row in [header, *body])
    return buffer.getvalue().rstrip()


def _latex(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", header]
    lines += [r"\hline", *body, r"\hline", r"\end{tabular}", rf"\caption{{{escaped(caption)}}}", r"\end{table}"]
    return "\n".join(lines)
