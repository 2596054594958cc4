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

from tide_schema.images import ImageFile
from tide_train.data.views import ImageView
from tide_train.evaluation import plots
from tide_train.evaluation.measure import Measurements
from tide_train.inference.classifier import Classifier
from tide_train.inference.examples import TrainingExamples
from tide_train.inference.explain import draw_explanation
from tide_train.results import DomainResult, Evaluation, mean_accuracy

_ERRORS_SHOWN = 5


def render_report(
    model: Classifier, evaluation: Evaluation, measured: Sequence[Measurements], examples: TrainingExamples
) -> str:
    """The page. It shows a few of the dataset's images, and so is never published with the run."""
    # Names are the user's text: a dollar sign is no formula, and a letter that the font lacks is no fault.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {
            "Accuracy against coverage": plots.coverage_curves(measured),
            "Concept features (t-SNE)": plots.concept_tsne(measured),
            "Losses": plots.loss_curves(model.run.history),
        }
        drawn = {title: _inline(figure) for title, figure in figures.items() if figure}
        matrices = {seen.domain: _inline(plots.confusion_matrix(seen)) for seen in measured}

    def explained(file: ImageFile) -> str:
        views, encoder = [ImageView(file)], examples.encoder
        (verdict,) = model.judge(encoder, views, encoder.encode(views), evaluation.correction, [file.label])
        return _inline(draw_explanation(model, file, verdict, examples, file.label))

    explanations = {
        seen.domain: {caption: explained(file) for caption, file in _worth_showing(seen, result).items()}
        for seen, result in zip(measured, evaluation.domains, strict=True)
    }
    judged = evaluation.targets or evaluation.domains
    by_class = [(result.domain, name, found) for result in judged for name, found in result.classes.items()]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
        info=model.info,
        steps=max((point["step"] for point in model.run.history), default=0),
        evaluation=evaluation,
        judged=judged,
        mean=judged and mean_accuracy(judged, "after"),
        # By the interval's upper end, so that one error in a class of two images does not make it the weakest.
        weakest_class=min(by_class, key=lambda each: (each[2].accuracy().high, each[2].after), default=None),
        class_names=sorted({name for result in evaluation.domains for name in result.classes}),
        figures=drawn,
        matrices=matrices,
        explanations=explanations,
    )


def _worth_showing(seen: Measurements, result: DomainResult) -> dict[str, ImageFile]:
    """By caption, an image of each of the commonest errors, and then one that is right."""
    shown = {}
    for truth, answer, count in result.errors[:_ERRORS_SHOWN]:
        example, among = seen.shown[truth, answer], result.classes[truth].images
        shown[f"{truth} taken for {answer}, in {count:,} of {among:,} images, such as {example.key}"] = example
    right = [example for (truth, answer), example in seen.shown.items() if truth == answer]
    return shown | {f"A right answer, for comparison: {example.key}": example for example in right[:1]}


def _inline(picture: Figure | Image.Image) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=100)
    else:
        picture.save(buffer, "JPEG", quality=88)
    kind = "png" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
