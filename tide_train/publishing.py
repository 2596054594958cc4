"""`push`: publish a run on the Hugging Face Hub, with its card."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from tide_cards import ModelFacts, Results, TrainedOn, model_card
from tide_schema.format import layout
from tide_schema.hub import Destination, Pushed, check_nothing_local, check_repo_id, files_in
from tide_train import runs
from tide_train.model.files import load_decider, load_network
from tide_train.runs import Run, open_run


def push(run: str | Path | Run, repo: str, *, public: bool = False, dry_run: bool = False) -> Pushed:
    """Verify a run and send it to the model repo `repo` in one commit. Its report and local notes stay behind.

    public: create the repo public, or allow one that is.
    dry_run: verify and list the paths, with no request to the Hub.
    """
    check_repo_id(repo)
    found = open_run(run)
    if dry_run:
        with _gathered(found, repo, None) as folder:
            return Pushed(repo, files_in(folder))

    destination = Destination(repo, "model", runs.INFO, public=public)
    if destination.occupied and f'"{runs.FORMAT_NAME}"'.encode() not in destination.read(runs.INFO):
        raise destination.refusal(f"another {runs.INFO}")
    with _gathered(found, repo, destination.license) as folder:
        message = f"Publish {found.info.recipe.name} model {found.info.weights_sha256[:12]}"
        commit = destination.commit(folder, message, ours=lambda path: path in runs.PUBLIC_FILES)
        changed = commit != destination.head
        notes = [f"What it held before stays at {repo}@{destination.head}."] * (changed and destination.occupied)
        notes += ["The card has no results. Run `tide-train evaluate`, then push again."] * (not found.evaluation)
        return destination.pushed(repo, files_in(folder), commit, changed=changed, notes=tuple(notes))


@contextmanager
def _gathered(run: Run, repo: str, license: str | None) -> Iterator[Path]:
    """A verified copy of exactly what is to be sent."""
    run.history  # noqa: B018 (reading it checks it)
    load_decider(run, load_network(run, torch.device("cpu")))
    with tempfile.TemporaryDirectory(prefix="tide-push-") as name:
        folder = Path(name)
        for file in run.files:
            shutil.copyfile(file, folder / file.name)
        (folder / layout.CARD).write_bytes(model_card(_facts(run), repo, license).encode())
        check_nothing_local(folder)
        yield folder


def _facts(run: Run) -> ModelFacts:
    info, used, evaluation = run.info, run.info.set, run.evaluation
    results = None
    if evaluation:
        results = Results(evaluation.rows(), f"Correction: {evaluation.correction}.", evaluation.notes)
    return ModelFacts(
        tool=info.tool,
        recipe=info.recipe.name,
        recipe_yaml=str(info.recipe),
        seed=info.seed,
        backbone=info.backbone.architecture,
        base_model=info.backbone.repo,
        base_license=info.backbone.license,
        annotations=TrainedOn(used.dataset, used.content_id, used.license, used.version, used.ref, used.commit),
        sources=info.sources,
        images={entry.name: entry.images for entry in info.classes},
        concepts={entry.name: entry.kept for entry in info.classes},
        missing_classes=info.missing_classes,
        caveat=info.caveat,
        results=results,
    )
