"""Choose where the concepts and exemplars come from that the user did not give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tide_annotate.building.gather import has_bundled_marks
from tide_annotate.building.inputs import Inputs, gather_inputs
from tide_annotate.building.request import Request
from tide_annotate.building.saved import generator_folder, replaced_sets
from tide_annotate.building.workers import Workers
from tide_annotate.bundled import PACS_MARKS
from tide_annotate.drawings.generate import DrawingGenerator
from tide_annotate.exemplars import Generator
from tide_annotate.language_model import SET_UP, SOURCE, answered_by
from tide_annotate.vocabulary.asking import ask_concepts
from tide_annotate.vocabulary.choose import library_lists
from tide_annotate.vocabulary.families import first_classes
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, ConceptList, open_set
from tide_schema.names import lookup
from tide_schema.runtime import log


@dataclass(frozen=True)
class Sources:
    """`inputs` has every list that could be found, and `generator` gives the exemplars that it lacks.

    `faults` says, by class, why the language model gave no concepts.
    """

    inputs: Inputs
    generator: Generator
    faults: dict[str, str]


def choose_sources(request: Request, workers: Workers) -> Sources:
    """Read what the user gave, complete the concept lists, and set up the generator. It draws nothing yet."""
    listing, replaced = request.listing, replaced_sets(request.out)
    earlier = open_set(request.exemplars_from) if request.exemplars_from else None
    diffusion = _uses_diffusion(request, replaced)
    set_aside = request.generator or (request.quality == "paper" and not request.marks)
    bundled = has_bundled_marks(listing) and not set_aside
    inputs = gather_inputs(listing, request.concepts, request.marks, earlier, bundled, request.share_marks)
    if request.share_marks and not inputs.lists:
        raise TideError("--share-marks needs parts to share. Give --marks, --concepts or --exemplars-from too.")
    first = first_classes(inputs.lists)
    drawn_by_user = {first[exemplar.label] for exemplar in inputs.exemplars if exemplar.source == "generated"}

    defaults = _kept_lists(request, replaced) | ({} if diffusion else library_lists(listing.classes))
    lists = inputs.lists | {
        label: entry
        for label, entry in defaults.items()
        if label not in drawn_by_user and _gives_way(inputs.lists.get(label), entry)
    }
    faults: dict[str, str] = {}
    if request.language_model or not (request.concepts or request.marks or earlier or bundled):
        asked, faults = ask_concepts([label for label in listing.classes if label not in lists], request.language_model)
        lists |= asked
    inputs, first = replace(inputs, lists=lists), first_classes(lists)

    marked, classes = inputs.marked, listing.classes
    settled = {lookup(entry.name, classes) for entry in earlier.classes if entry.concepts} if earlier else set()
    open_lists = [lists[label] for label in classes if first.get(label) == label and label not in settled]
    if bundled:  # The library's drawings join PACS's marks, and nothing else is drawn.
        open_lists = [entry for entry in open_lists if entry.source == PACS_MARKS and not diffusion]
    unmarked = [entry for entry in open_lists if set(entry.concepts) - marked[entry.name]]
    if diffusion:
        from tide_annotate.diffusion.generate import DiffusionGenerator

        generator: Generator = DiffusionGenerator(
            unmarked,
            marked,
            replaced,
            generator_folder(request.out),
            model=request.diffusion_model,
            candidates=request.candidates or (1 if request.quality == "paper" else None),
            steps=request.steps,
            redraw=request.redraw,
            device=workers.device(request.device),
            alternatives="To do without it, use SVG drawings with --generator svg, reuse a set's exemplars with "
            "--exemplars-from SET, or mark every concept for --marks.",
        )
    else:
        # Marks on a class that was named for the user are corrections, so they add to its drawings.
        corrected = {e.name for e in open_lists if bundled or e.source.name in ("library", SOURCE)} - drawn_by_user
        drawn = corrected | {entry.name for entry in unmarked}
        wanted = [entry for entry in open_lists if entry.name in drawn]
        # A benchmark's classes are known to mean what the library draws.
        files = [] if listing.info.kind == "builtin" else listing.files
        images = [
            replace(file, label=first[file.label])
            for file in files
            if first.get(file.label) in drawn and file.domain in request.domains
        ]
        device = partial(workers.device, request.device)
        generator = DrawingGenerator(wanted, marked, replaced, images, request.language_model, device)
    return Sources(inputs, generator, faults)


def ways_to_cover(request: Request) -> str:
    """What a user can do for a class that has no exemplars."""
    dataset = request.dataset_argument
    return (
        "To cover a class, do one of these and build again:\n"
        f"  Let a language model draw it: {SET_UP}. A file for --concepts says what it is and names its parts.\n"
        f"  Ask in a chat window: run `tide-annotate draw {dataset} --out drawings --print-prompt`, "
        "and add `--marks drawings`.\n"
        f"  Mark a few images in your browser: run `tide-annotate mark {dataset}`.\n"
        f"  Or run `tide-annotate suggest {dataset} --out to-mark`, outline the parts in LabelMe, "
        "and add `--marks to-mark`."
    )


def nothing_to_go_on(request: Request, faults: dict[str, str]) -> TideError:
    """The error for a build in which no class has an exemplar."""
    reasons = listed([f"{label}: {reason}" for label, reason in faults.items()])
    return TideError(f"No class of this dataset has exemplars.{reasons}\n{ways_to_cover(request)}")


def _uses_diffusion(request: Request, replaced: Sequence[AnnotationSet]) -> bool:
    if request.generator or request.asks_for_diffusion:
        return request.generator != "svg"
    # Such exemplars can take days to draw, so they are not dropped unasked.
    if not request.exemplars_from and any(e.diffused for found in replaced[:1] for e in found.exemplars):
        log.info(
            f"Keeping to Stable Diffusion, which drew the exemplars in {request.out}. --generator svg changes that."
        )
        return True
    return False


def _kept_lists(request: Request, replaced: Sequence[AnnotationSet]) -> dict[str, ConceptList]:
    """A language model's lists in the set being replaced. They stand, since its exemplars were drawn for them."""
    classes = set(request.listing.classes)
    return {
        entry.name: entry.model_copy(update={"agreement": {}})
        for found in reversed(replaced)
        for entry in found.classes
        if entry.name in classes and answered_by(entry.source, request.language_model)
    }


def _gives_way(given: ConceptList | None, default: ConceptList) -> bool:
    """Whether a class takes its default list: if it has no other, or its marks only name parts of that one."""
    if given is None:
        return True
    from_marks = given.source.name == "marks" and not given.family
    return from_marks and all(lookup(concept, default.concepts) for concept in given.concepts)
