"""All that is known of run format 1. What is stored in it is brought up to date here, as it is read."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from torch import Tensor


class Format1(BaseModel, frozen=True):
    """The two ways in which a run of format 1 may have been made that no recipe can ask for now."""

    same_images_for_every_seed: bool = False
    verified_by_saliency: bool = False


def upgrade_recipe(settings: Any) -> Any:
    """A recipe from a run, a result or a printed file, without the settings that are now always on."""
    if not isinstance(settings, dict):
        return settings
    settings = {key: value for key, value in settings.items() if key != "resampled"}
    if isinstance(decision := settings.get("decision"), dict):
        settings["decision"] = {key: value for key, value in decision.items() if key != "verifies"}
    return settings


def upgrade_description(stored: dict[str, Any]) -> dict[str, Any]:
    """The members of a `run.json` of format 1."""
    recipe = stored.get("recipe")
    if not isinstance(recipe, dict):
        return stored
    decision = recipe.get("decision")
    habits = Format1(
        same_images_for_every_seed=not recipe.get("resampled"),
        verified_by_saliency=isinstance(decision, dict) and not decision.get("verifies"),
    )
    return stored | {"format_1": habits}


def upgrade_tensors(stored: dict[str, "Tensor"], blank: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """The tensors of a `signatures.safetensors`. Each signature was its own locator, and every picture was known."""
    tensors = {name.replace("prototypes.", "signatures."): tensor for name, tensor in stored.items()}
    added = {"recognition": blank["recognition"]}
    if (means := tensors.get("signatures.parts.means")) is not None:
        added["signatures.locators"] = means / means.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return added | tensors
