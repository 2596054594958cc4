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
from tide_train.data.views import ImageView
from tide_train.model.files import blank_signatures, load_network, serialise
from tide_train.model.network import Network
from tide_train.model.signatures import Signatures
from tide_train.runs import Run, RunInfo
from tide_train.training.calibration import calibrate
from tide_train.training.moments import SignatureMoments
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
    content = serialise(make_signatures(network, encoder, source, info), info.weights_sha256)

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
def make_signatures(network: Network, encoder: Encoder, source: Source, info: RunInfo) -> Signatures:
    """Average each concept's features over the training images that show it, then calibrate on held-out images."""
    signatures = blank_signatures(info, network)
    moments = SignatureMoments(network, signatures)
    examples = [example for example in source.train if signatures.decision or network.concepts[example.label]]
    for rows, features in encoder.stream([ImageView(example.file) for example in examples], "Signing"):
        moments.add(features, *labels_and_maps(examples[rows], network.concepts, network.backbone.side, encoder.device))
    moments.fill()
    calibrate(network, signatures, encoder, source.held_out)
    return signatures
