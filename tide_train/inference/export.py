"""`export`: a run as one ONNX file, from pixels to classes and their reasons."""

import json
import logging
import warnings
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_schema.runtime import write_file
from tide_train.inference.classifier import Classifier, from_pretrained
from tide_train.inference.reranking import weigh
from tide_train.runs import Run

_OUTPUTS = ["class_index", "confidence", "unknown", "scores", "contributions", "maps"]


class _Deployed(nn.Module):
    """What `predict` does with no correction. pixels: (batch, height, width, 3) uint8 RGB, of any size."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.network, self.decider, self.size = model.network, model.decider, model.info.recipe.image_size

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        network, decider, square = self.network, self.decider, pixels.permute(0, 3, 1, 2).float()
        square = F.interpolate(square, (self.size, self.size), mode="bicubic", antialias=True)
        features = network.backbone(square.round().clamp(0, 255))
        labels, _, chances, evidence = weigh(network, decider, decider.evidence(network, features))
        known = decider.known(evidence.scores)
        confidence = known * chances.gather(1, labels[:, None])[:, 0]
        maps = decider.maps(network, features, labels).unflatten(2, (network.backbone.side, -1))
        return labels, confidence, 1 - known, evidence.scores, evidence.contributions, maps


def export(run: str | Path | Run, *, out: str | Path) -> Path:
    """Write the ONNX file `out`, which holds the resizing, the normalisation and the names, and needs no torch."""
    path = Path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise TideError(f"--out must name a file that ends in .onnx, not {out}.")
    model = from_pretrained(run, device="cpu")
    graph = _traced(model)
    names = onnx.helper.make_tensor("classes", onnx.TensorProto.STRING, [len(model.classes)], model.classes)
    graph.graph.initializer.append(names)
    graph.graph.node.append(onnx.helper.make_node("Gather", ["classes", "class_index"], ["label"]))
    graph.graph.output.insert(0, onnx.helper.make_tensor_value_info("label", onnx.TensorProto.STRING, ["batch"]))
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    facts = {"classes": model.classes, "concepts": model.concepts, "caveat": model.info.caveat}
    onnx.helper.set_model_props(graph, {name: json.dumps(fact) for name, fact in facts.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, graph.SerializeToString())
    return path


def _traced(model: Classifier) -> onnx.ModelProto:
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # It warns of each optional operator that it lacks.
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Deployed(model).eval(),
                (torch.zeros(2, 50, 70, 3, dtype=torch.uint8),),
                input_names=["pixels"],
                output_names=_OUTPUTS,
                dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise TideError(f"torch cannot export {model.info.backbone.architecture} to ONNX: {reason}") from error
    finally:
        exporter.setLevel(level)
    return program.model_proto  # type: ignore[union-attr]
