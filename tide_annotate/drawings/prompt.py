"""The prompt that asks a language model for a class's drawings. The bundled library was drawn with it."""

from collections.abc import Sequence

COUNT = 4

TEMPLATE = f"""\
Draw {COUNT} SVG pictures of this object: {{phrase}}. Its parts are: {{parts}}.

They will be used as labelled examples, to find the same parts in real pictures by visual similarity, so make each \
look as much like an everyday photograph as you can, in about 40 shapes:
- True proportions and perspective, with thickness and curved outlines. Most real views are at an angle, and a little \
from above.
- Natural, muted colours, shaded with gradients and highlights, with no cartoon outlines. Include the small details by \
which each part is recognised.
- The object fills most of the frame, in its usual surroundings, with a few of the things that are usually on, behind \
or beside it.
- Make the pictures differ as real ones do: start with the commonest kind in its commonest view, then change the \
viewpoint, the kind, the colours and the surroundings each time.

Mark the parts:
- Put all the shapes of a part, with its details and shading, inside <g data-part="NAME">, using exactly the names \
above. A name may be used on several groups.
- A part is the whole region that a person would outline if asked to label it in a photo, with whatever covers or \
decorates it. Mark every instance that shows. Leave the rest of the object and the background unmarked.
- Shapes are painted in order, so draw from back to front. What a later shape hides is not in the part.
- Every part must show clearly in at least two drawings. Leave a part out where that view or kind would not show it.

Write each drawing as one compact <svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 224 224" \
data-made-by="model-drawn"> element with whole-number coordinates. Use no text, image, script or link elements. Answer \
with the SVG code alone, each drawing in its own code block."""

_OWN_CHOICE = "the 2 to 5 most distinctive physical ones; choose them first, and name each in one or two words"


def drawing_prompt(phrase: str, concepts: Sequence[str]) -> str:
    """The prompt for one class. With no `concepts`, the model chooses them."""
    return TEMPLATE.format(phrase=phrase, parts=", ".join(concepts) or _OWN_CHOICE)
