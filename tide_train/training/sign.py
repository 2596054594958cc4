"""`sign`: the signatures of equation 6, and their calibration."""

import shutil
from pathlib import Path

import torch

from tide_schema import AnnotationSet, TideError
from tide_schema.runtime import write_file
from tide_train import runs
from tide_train.data.encoder import Encoder
from tide_train.data.origin import data_of, set_of, source_of
from tide_train.data.source import Source, labels_and_maps
from tide_train.model.decider import Decider
from tide_train.model.files import blank_decider, load_network, serialise
from tide_train.model.moments import Moments
from tide_train.model.network import Network
from tide_train.runs import Run, RunInfo
from tide_train.training.calibration import calibrate
from tide_train.training.workspace import check_free
from tide_vision import choose_device


def sign(
    run: str | Path | Run,
    *,
    annotations: str | Path | AnnotationSet | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    device: str | None = None,
) -> Run:
    """Make a run's signatures again from its source images, in place or in a copy of the run at `out`."""
    run = runs.open_run(run, signed=False)
    if out is not None:
        check_free(Path(out), overwrite=False)
    elif not run.local:
        raise TideError("A run on the Hub cannot be changed in place. Give a folder for its copy with --out.")
    annotations, info = set_of(run, annotations), run.info
    if annotations.manifest.content_id != info.set.content_id:
        raise TideError(
            f"{annotations.ref} is not the set that the run was trained on, whose content id starts with "
            f"{info.set.content_id[:12]}. Give that one with --set, or fit a new run."
        )
    source = source_of(run, annotations, data_of(run, data))
    network = load_network(run, choose_device(device))
    encoder = Encoder(network.backbone, info.recipe.image_size, cached=info.recipe.frozen)
    content = serialise(make_decider(network, encoder, source, info), info.weights_sha256)

    folder = run.folder if out is None else Path(out)
    if out is not None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (runs.WEIGHTS, runs.HISTORY, runs.LOCATIONS, runs.INFO):
            if (run.folder / name).exists():
                shutil.copyfile(run.folder / name, folder / name)
    path = folder / runs.SIGNATURES
    if not path.exists() or path.read_bytes() != content:
        for stale in (runs.EVALUATION, runs.REPORT):
            (folder / stale).unlink(missing_ok=True)
        write_file(path, content)
    return runs.open_run(folder)


@torch.no_grad()
def make_decider(network: Network, encoder: Encoder, source: Source, info: RunInfo) -> Decider:
    """Average each concept's features over the training pictures that show it, then calibrate on held-out images."""
    decider, side = blank_decider(info, network), network.backbone.side
    signatures, concepts = decider.signatures, Moments(len(network.name_of), network.backbone.channels)
    examples = [each for each in source.pictures if signatures or network.concepts[each.label]]
    for rows, features in encoder.stream([example.view for example in examples], "Signing"):
        labels, maps = labels_and_maps(examples[rows], network.concepts, side, encoder.device)
        weights = maps.new_tensor([example.weight for example in examples[rows]])
        if signatures:
            signatures.update(features, labels, maps, weights)
        if network.heads:
            image, slot = maps.any(2).nonzero().T
            found = network.concept_features(features, maps)[image, slot]
            concepts.add(found, network.concept_of[labels[image], slot], weights[image])
    if signatures:
        signatures.compute()
    if network.heads:
        decider.concepts.copy_(concepts.means)
    calibrate(network, decider, encoder, source.held_out)
    return decider
