"""`tide-train`. Each command calls the function of the same name in `tide_train`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tide_train
from tide_schema.errors import TideError, listed
from tide_schema.runtime import run_command

app = typer.Typer(
    help="Train, sign and correct TIDE models from an annotation set.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_RECIPES = "frozen, probe, paper, paper-drawings, erm, erm-aug, paper-k, paper-k-csa, paper-k-lcc, or a YAML file."

Set = Annotated[str, Argument(metavar="SET", help="A set's folder, USER/REPO or USER/REPO@VERSION.")]
Run = Annotated[str, Argument(metavar="RUN", help="A run's folder, or a Hub model id.")]
MovedSet = Annotated[str | None, Option("--set", metavar="SET", help="The run's annotation set, if it has moved.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="A copy of the dataset's images on disk.")]
Backbone = Annotated[
    str | None,
    Option(metavar="NAME", help="dinov2-small, dinov2-base, resnet18, a name in timm, a Hub id or a folder."),
]
Steps = Annotated[
    int | None, Option(metavar="N", help="Train for N steps, if the recipe takes any. The warm-up is scaled to fit.")
]
ImageSize = Annotated[int | None, Option(metavar="N", help="Stretch images to N by N pixels. By default 224.")]
Correction = Annotated[str, Option(metavar="safe|paper|none", help="paper is the paper's Algorithm 1.")]
Part = Annotated[
    str, Option(metavar="all|design|report", help="Of each target: all, a fixed fifth, or the other four fifths.")
]
Limit = Annotated[int | None, Option(metavar="N", help="Evaluate on a fixed N images of each domain.")]
Report = Annotated[bool, Option(help="Write report.html.")]
Device = Annotated[str | None, Option(metavar="NAME", help="A torch device. By default CUDA, MPS or the CPU.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run that is in the way.")]


@app.command()
def fit(
    annotations: Set,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    source: Annotated[
        list[str] | None, Option(metavar="DOMAIN", help="Train on this domain. May be repeated. By default the first.")
    ] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help=_RECIPES)] = "frozen",
    backbone: Backbone = None,
    steps: Steps = None,
    image_size: ImageSize = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the images used, the heads and the batches.")] = 0,
    data: Data = None,
    device: Device = None,
    tracker: Annotated[str | None, Option(metavar="NAME", help="Log to tensorboard, wandb or the like.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Select concepts, train and sign. Run it again to resume."""
    run = tide_train.fit(
        annotations,
        out=out,
        source=source or (),
        recipe=recipe,
        backbone=backbone,
        steps=steps,
        image_size=image_size,
        seed=seed,
        data=data,
        device=device,
        tracker=tracker,
        overwrite=overwrite,
    )
    if os.environ.get("RANK", "0") == "0":
        print(run)


@app.command()
def recipe(
    name: Annotated[str, Argument(metavar="NAME|FILE", help=_RECIPES)] = "frozen",
    backbone: Backbone = None,
    steps: Steps = None,
    image_size: ImageSize = None,
) -> None:
    """Print a recipe as YAML, to edit and pass back with --recipe."""
    print(tide_train.recipe(name, backbone=backbone, steps=steps, image_size=image_size))


@app.command()
def sign(
    run: Run,
    annotations: MovedSet = None,
    data: Data = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="Sign a copy of the run in this folder.")] = None,
    device: Device = None,
) -> None:
    """Make a run's signatures and their calibration again."""
    print(tide_train.sign(run, annotations=annotations, data=data, out=out, device=device))


@app.command()
def evaluate(
    run: Run,
    annotations: MovedSet = None,
    data: Data = None,
    domain: Annotated[list[str] | None, Option(metavar="NAME", help="Only this domain. May be repeated.")] = None,
    correction: Correction = "safe",
    part: Part = "all",
    limit: Limit = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. By default the run's folder.")] = None,
    report: Report = True,
    json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    device: Device = None,
) -> None:
    """Measure a run on held-out source images and on each target, and write its report."""
    result = tide_train.evaluate(
        run,
        annotations=annotations,
        data=data,
        domain=domain or (),
        correction=correction,
        part=part,
        limit=limit,
        out=out,
        report=report,
        device=device,
    )
    print(result.model_dump_json() if json else result)


@app.command()
def predict(
    run: Run,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Image files, or folders of them.")],
    correction: Correction = "safe",
    abstain_below: Annotated[float, Option(metavar="P", help="Give no class below this confidence.")] = 0,
    explain: Annotated[Path | None, Option(metavar="DIR", help="Draw the reasons for each answer here.")] = None,
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each image.")] = False,
    device: Device = None,
) -> None:
    """Classify images, with what each part adds to the score."""
    from tide_train.inference.predict import predictions_table

    results = tide_train.predict(
        run, images, correction=correction, abstain_below=abstain_below, explain=explain, device=device
    )
    print("\n".join(result.json() for result in results) if json else predictions_table(results))
    if failed := [f"{result.image}: {result.error}" for result in results if result.error]:
        raise TideError(f"{len(failed):,} of {len(results):,} images could not be read:{listed(failed)}")


@app.command()
def export(run: Run, out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")]) -> None:
    """Write a run as an ONNX model, with its preprocessing, class names and explanations."""
    print(tide_train.export(run, out=out))


@app.command()
def benchmark(
    annotations: Set,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the runs and results.jsonl.")],
    recipe: Annotated[list[str] | None, Option(metavar="NAME|FILE", help=f"{_RECIPES} May be repeated.")] = None,
    source: Annotated[list[str] | None, Option(metavar="DOMAIN", help="Only this source. May be repeated.")] = None,
    backbone: Backbone = None,
    steps: Steps = None,
    image_size: ImageSize = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="May be repeated, for the mean. By default 0.")] = None,
    data: Data = None,
    correction: Annotated[
        list[str] | None, Option(metavar="safe|paper|none", help="May be repeated. By default safe.")
    ] = None,
    part: Part = "all",
    limit: Limit = None,
    format: Annotated[str, Option(metavar="markdown|csv|latex", help="How to print the table.")] = "markdown",
    report: Report = True,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train from every source and print the paper's table. Finished runs are skipped."""
    from tide_train.evaluation.tables import check_format

    check_format(format)
    table = tide_train.benchmark(
        annotations,
        out=out,
        recipe=recipe or "frozen",
        source=source or (),
        backbone=backbone,
        steps=steps,
        image_size=image_size,
        seed=seed or 0,
        data=data,
        correction=correction or "safe",
        part=part,
        limit=limit,
        report=report,
        device=device,
        overwrite=overwrite,
    )
    print(table.render(format))


@app.command()
def push(
    run: Run,
    repo: Annotated[str, Argument(metavar="REPO", help="A Hub model id, USER/REPO.")],
    public: Annotated[bool, Option("--public", help="Make a new repo public, or allow a public one.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the paths that would be sent, offline.")] = False,
) -> None:
    """Publish a run on the Hugging Face Hub."""
    print(tide_train.push(run, repo, public=public, dry_run=dry_run))


def main() -> None:
    # Read when torch is imported. Huge pages make training on a Linux CPU about half as fast again.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Threads that spin while they wait make small steps many times slower once another program takes a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    run_command(app, extra="train")
