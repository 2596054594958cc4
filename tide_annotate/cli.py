"""`tide-annotate`. Each command calls the function of the same name in `tide_annotate`."""

import os
from json import dumps
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tide_annotate
from tide_schema.runtime import run_command

app = typer.Typer(
    help="Give an image dataset per-class part concepts, exemplars and binary maps.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Dataset = Annotated[
    str,
    Argument(
        metavar="DATASET",
        help="pacs, vlcs, officehome, domainnet, sample, a Hub dataset id, or a folder of [<domain>/]<class>/<image>.",
    ),
]
Set = Annotated[str, Argument(metavar="SET", help="A set's folder, USER/REPO or USER/REPO@VERSION.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="A copy of the dataset's images on disk.")]
Domains = Annotated[list[str] | None, Option(metavar="NAME", help="Only this domain. May be repeated.")]
Device = Annotated[str | None, Option(metavar="NAME", help="A torch device. By default CUDA, MPS or the CPU.")]
Concepts = Annotated[Path | None, Option(metavar="FILE", help="A YAML file of each class's concepts.")]
LanguageModel = Annotated[
    str | None, Option(metavar="NAME", help="The model to ask for concepts and drawings, at OPENAI_BASE_URL or OpenAI.")
]


@app.command()
def build(
    dataset: Dataset = "sample",
    data: Data = None,
    out: Annotated[Path | None, Option(metavar="SET", help="The set's folder. By default <dataset>-tide.")] = None,
    domain: Domains = None,
    limit: Annotated[int | None, Option(metavar="N", help="At most N images of each class in each domain.")] = None,
    concepts: Concepts = None,
    marks: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A COCO, LabelMe or SVG file, or a folder of them. May be repeated."),
    ] = None,
    share_marks: Annotated[bool, Option("--share-marks", help="Let the marks on any class serve them all.")] = False,
    exemplars_from: Annotated[str | None, Option(metavar="SET", help="Reuse a set's concepts and exemplars.")] = None,
    generator: Annotated[
        str | None, Option(metavar="svg|diffusion", help="What draws the exemplars. By default svg.")
    ] = None,
    features: Annotated[str | None, Option(metavar="dinov2|dift", help="The features that maps travel by.")] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="A ViT from timm or transformers. By default dinov2-small.")
    ] = None,
    quality: Annotated[str, Option(metavar="fast|best|paper", help="paper is the paper's own pipeline.")] = "best",
    language_model: LanguageModel = None,
    diffusion_model: Annotated[
        str | None, Option(metavar="ID|DIR", help="A Stable Diffusion 1 or 2 checkpoint, for drawing and for DIFT.")
    ] = None,
    candidates: Annotated[
        int | None, Option(metavar="N", help="Stable Diffusion's exemplars a class. By default 4, or 1 for paper.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Stable Diffusion's steps. By default 25.")] = None,
    exemplars_only: Annotated[bool, Option("--exemplars-only", help="Stop before the transfer.")] = False,
    redraw: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Have Stable Diffusion draw this class anew. May be repeated.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the set even if that loses images.")] = False,
    device: Device = None,
) -> None:
    """Annotate a dataset. Run it again to resume, or to redo only what changed."""
    built = tide_annotate.build(
        dataset,
        data=data,
        out=out,
        domain=domain or (),
        limit=limit,
        concepts=concepts,
        marks=marks or (),
        share_marks=share_marks,
        exemplars_from=exemplars_from,
        generator=generator,
        features=features,
        backbone=backbone,
        quality=quality,
        language_model=language_model,
        diffusion_model=diffusion_model,
        candidates=candidates,
        steps=steps,
        exemplars_only=exemplars_only,
        redraw=redraw or (),
        overwrite=overwrite,
        device=device,
    )
    if os.environ.get("RANK", "0") == "0":
        print(built)


@app.command()
def concepts(
    dataset: Dataset,
    out: Annotated[Path, Option(metavar="FILE", help="The YAML file to write.")],
    data: Data = None,
    language_model: LanguageModel = None,
) -> None:
    """Write each class's concepts for editing: the library's lists, or a language model's."""
    print(tide_annotate.concepts(dataset, out=out, data=data, language_model=language_model))


@app.command()
def draw(
    dataset: Dataset,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the drawings.")] = Path("drawings"),
    data: Data = None,
    concepts: Concepts = None,
    language_model: LanguageModel = None,
    print_prompt: Annotated[bool, Option("--print-prompt", help="Print prompts to paste into a chat.")] = False,
) -> None:
    """Write each class's SVG drawings for editing: the library's, or a language model's."""
    print(
        tide_annotate.draw(
            dataset, out=out, data=data, concepts=concepts, language_model=language_model, print_prompt=print_prompt
        )
    )


@app.command()
def validate(annotations: Set) -> None:
    """Check every file and row of a set."""
    print(tide_annotate.validate(annotations))


@app.command()
def show(
    annotations: Set,
    data: Data = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. By default <set>-review.")] = None,
    limit: Annotated[
        int | None, Option(metavar="N", help="Only the N least confident images of each class in each domain.")
    ] = None,
) -> None:
    """Write an HTML gallery and PNG contact sheets."""
    print(tide_annotate.show(annotations, data=data, out=out, limit=limit))


@app.command()
def mark(
    dataset: Dataset,
    data: Data = None,
    out: Annotated[
        Path | None, Option(metavar="MARKS", help="The folder of marks. By default <dataset>-marks.")
    ] = None,
    set: Annotated[
        Path | None, Option("--set", metavar="SET", help="The set that the page builds. By default <dataset>-tide.")
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, show_default=False, help="The port. By default any free one.")
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page, or only print its address.")] = True,
    device: Device = None,
) -> None:
    """Mark parts in the browser, see the maps that follow, and correct them."""
    print(tide_annotate.mark(dataset, data=data, out=out, set=set, port=port, browser=browser, device=device))


@app.command()
def suggest(
    dataset: Annotated[str, Argument(metavar="DATASET|SET", help="A dataset, or a set to get its worst images.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to copy the images to.")],
    data: Data = None,
    domain: Domains = None,
    count: Annotated[int, Option(metavar="N", help="Images for each class and domain.")] = 3,
    device: Device = None,
) -> None:
    """Copy a few images worth marking into a folder for LabelMe."""
    print(tide_annotate.suggest(dataset, out=out, data=data, domain=domain or (), count=count, device=device))


@app.command()
def diff(old: Set, new: Set) -> None:
    """Show the concepts, exemplars and images that changed, and how far the maps moved."""
    print(tide_annotate.diff(old, new))


@app.command()
def score(
    annotations: Set,
    truth: Annotated[
        list[Path], Option(metavar="PATH", help="A COCO or LabelMe file, or a folder of them. May be repeated.")
    ],
    data: Data = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a set's maps against marks of every visible part."""
    found = tide_annotate.score(annotations, truth=truth, data=data)
    print(dumps(found.as_dict(), indent=1) if json else found)


@app.command()
def export(
    annotations: Set,
    format: Annotated[str, Option(metavar="coco|labelme|yolo", help="The format to write.")] = "coco",
    rle: Annotated[bool, Option("--rle", help="For coco: one RLE mask for each concept, and no polygons.")] = False,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="By default <set>.coco.json, or the folder <set>-<format>.")
    ] = None,
    domain: Domains = None,
    data: Data = None,
) -> None:
    """Write a set's maps, at each image's own size, for other tools."""
    print(tide_annotate.export(annotations, format=format, rle=rle, out=out, domain=domain or (), data=data))


@app.command()
def push(
    annotations: Set,
    repo: Annotated[str, Argument(metavar="REPO", help="A Hub dataset id, USER/REPO.")],
    version: Annotated[str, Option(metavar="X.Y.Z", help="The version to publish. It can never change.")],
    public: Annotated[bool, Option("--public", help="Make a new repo public, or allow a public one.")] = False,
    license: Annotated[str | None, Option(metavar="ID", help="The annotations' licence. By default cc-by-4.0.")] = None,
    own_pictures: Annotated[bool, Option("--own-pictures", help="Also publish your own exemplar pictures.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the paths that would be sent, offline.")] = False,
) -> None:
    """Validate a set and publish it on the Hugging Face Hub."""
    print(
        tide_annotate.push(
            annotations,
            repo,
            version=version,
            public=public,
            license=license,
            own_pictures=own_pictures,
            dry_run=dry_run,
        )
    )


def main() -> None:
    run_command(app, extra="annotate")
