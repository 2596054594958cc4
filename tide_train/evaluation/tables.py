"""Results in the layout of the paper's tables: a row for each method and a column for each source."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, ValidationError

from tide_schema.errors import TideError
from tide_schema.format import Stage
from tide_train.recipes import Recipe
from tide_train.results import Evaluation, describe_subset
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

    def rows(self) -> list[list[str]]:
        """A header, then each method before and after correction. A cell is a mean over targets, and over any seeds."""
        sources = sorted({record.source for record in self.records})
        cells: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for record in self.records:
            method, result = f"{record.recipe.name} ({record.recipe.backbone})", record.evaluation
            if result.before is not None and result.after is not None:
                cells[method, "none"][record.source].append(result.before)
                if result.correction != "none" and record.recipe.uses_concepts:
                    cells[method, result.correction][record.source].append(result.after)
        rows = [["Method", *sources, "Average"]]
        for (method, correction), scores in cells.items():
            means = [fmean(scores[source]) if source in scores else None for source in sources]
            average = fmean(map(fmean, scores.values())) if len(scores) == len(sources) else None
            name = method if correction == "none" else f"{method} + {correction} correction"
            rows.append([name, *map(percent, [*means, average])])
        return rows

    @property
    def caption(self) -> str:
        """The recipes, backbones and corrections, how the maps were made, and any caveat."""
        first = self.records[0]
        made = first.set.provenance
        methods = (_method(record.recipe) for record in self.records)
        sentences = [
            f"Accuracy (%) on {first.set.dataset.name}.",
            "A column is a source, and a cell the mean over the other domains, on "
            f"{describe_subset(first.evaluation.part, first.evaluation.limit)}.",
            f"Recipes: {'; '.join(dict.fromkeys(methods))}.",
            f"Seeds: {', '.join(map(str, sorted({record.seed for record in self.records})))}.",
            f"Correction: {', '.join(dict.fromkeys(record.evaluation.correction for record in self.records))}.",
            f"Maps: exemplars from {_stages(*made.exemplars)}; features {_stages(made.features)}; "
            f"matcher {_stages(made.matcher)}{f'; quality {made.quality}' if made.quality else ''}.",
            caveat(sorted({record.source for record in self.records if record.borrowed}), first.own_exemplars),
        ]
        return printable(" ".join(filter(None, sentences)))

    def render(self, format: str = "markdown") -> str:
        """The table and its caption as `markdown`, `csv` or `latex`."""
        check_format(format)
        rows = [[printable(cell) for cell in row] for row in self.rows()]
        return {"markdown": _markdown, "csv": _csv, "latex": _latex}[format](rows, self.caption)

    def __str__(self) -> str:
        return self.render()


def _method(recipe: Recipe) -> str:
    longer = f" or {recipe.schedule.epochs:g} epochs if longer" if recipe.schedule.epochs else ""
    return f"{recipe.name} on {recipe.backbone} at {recipe.image_size} px, {recipe.schedule.steps:,} steps{longer}"


def _stages(*stages: Stage | None) -> str:
    names = (stage.name + (f" ({by})" if (by := stage.model or stage.made_by) else "") for stage in stages if stage)
    return " and ".join(dict.fromkeys(names)) or "unrecorded"


def _markdown(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    return "\n".join([header, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body, "", escaped(caption)])


def _csv(rows: list[list[str]], caption: str) -> str:
    buffer = io.StringIO()
    # A spreadsheet would run a name that starts like a formula.
    header = [re.sub(r"^[=+@-]", r"'\g<0>", cell) for cell in rows[0]]
    csv.writer(buffer, lineterminator="\n").writerows([[*header, "Caption"], *([*row, caption] for row in rows[1:])])
    return buffer.getvalue().rstrip()


def _latex(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", header]
    lines += [r"\hline", *body, r"\hline", r"\end{tabular}", rf"\caption{{{escaped(caption)}}}", r"\end{table}"]
    return "\n".join(lines)
