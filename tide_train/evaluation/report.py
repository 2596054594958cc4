"""A run's report: one HTML file with its figures inside."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib.resources import files

import jinja2
import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from tide_train.evaluation import plots
from tide_train.evaluation.measure import Measurements
from tide_train.inference.classifier import Classifier
from tide_train.inference.explain import draw_explanation
from tide_train.results import Evaluation
from tide_train.text import percent


def render_report(model: Classifier, evaluation: Evaluation, measured: Sequence[Measurements]) -> str:
    """The page. It shows a few of the dataset's images, and so is never published with the run."""
    # Names are the user's text: a dollar sign is no formula, and a letter that the font lacks is no fault.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {
            "Accuracy against coverage": plots.coverage_curves(measured),
            "Confusion matrix": plots.confusion_matrix(measured),
            "Concept features (t-SNE)": plots.concept_tsne(measured),
            "Losses": plots.loss_curves(model.run.history),
        }
        drawn = {title: _inline(figure) for title, figure in figures.items() if figure}
    explanations = {
        f"{file.key}: {outcome}": _inline(draw_explanation(model, file, verdict))
        for seen in measured
        for outcome, (file, verdict) in sorted(seen.shown.items())
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
        info=model.info,
        steps=max((point["step"] for point in model.run.history), default=0),
        evaluation=evaluation,
        class_names=sorted({name for result in evaluation.domains for name in result.classes}),
        figures=drawn,
        explanations=explanations,
        percent=percent,
    )


def _inline(picture: Figure | Image.Image) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=100)
    else:
        picture.save(buffer, "JPEG", quality=88)
    kind = "png" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
