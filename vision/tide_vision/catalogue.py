"""From a backbone's name to its description. No weights are loaded, and the pinned DINOv2s need no library."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from tide_schema.errors import TideError


class Dinov2Size(NamedTuple):
    width: int
    registers: int
    revision: str


DEFAULT_BACKBONE = "dinov2-small"
DINOV2 = {
    "dinov2-small": Dinov2Size(384, 0, "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": Dinov2Size(768, 0, "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "dinov2-with-registers-small": Dinov2Size(384, 4, "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"),
    "dinov2-with-registers-base": Dinov2Size(768, 4, "a1d738ccfa7ae170945f210395d99dde8adb1805"),
}
# torchvision's ResNet-18 weights are the usual ones in this literature, and not timm's default.
RESNETS = {
    "resnet18": ("resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807"),
    "resnet50": ("resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
}
CHOICES = (
    f"Use {', '.join([*DINOV2, *RESNETS])}, the name of a ViT or CNN in timm, "
    "or the Hub id or folder of a timm or transformers model."
)
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"


class BackboneInfo(BaseModel):
    """Enough to rebuild a backbone with no download, and to credit its first weights."""

    model_config = ConfigDict(frozen=True)

    architecture: str
    library: Literal["timm", "transformers"] = "timm"
    """What builds the architecture, unless it is one of the pinned DINOv2s."""
    config: dict[str, Any] = {}
    """The architecture's settings, for a model that came with its own."""
    repo: str | None
    """The Hub id of the first weights, or the name of their folder. None for random weights."""
    revision: str | None = None
    """Their commit, or a hash of their folder's files."""
    license: str | None = None
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)


def is_folder(name: str) -> bool:
    """Whether a name stands for a model saved on this machine. The pinned names never do."""
    return name not in DINOV2 | RESNETS and Path(name, _CONFIG).is_file()


def public_name(name: str) -> str:
    """The name without any local path, for files that may be published."""
    return Path(name).resolve().name if is_folder(name) else name


def describe_backbone(name: str, pretrained: bool = True) -> BackboneInfo:
    """Look up a pinned name, a name in timm, or a timm or transformers model in a folder or at `USER/REPO[@COMMIT]`."""
    short = name.removeprefix("facebook/")
    if short in DINOV2:
        revision = DINOV2[short].revision
        info = BackboneInfo(architecture=short, repo=f"facebook/{short}", revision=revision, license="apache-2.0")
    elif is_folder(name) or ("/" in name and not name.startswith("timm/")):
        info = _from_config(name)
    else:
        info = _from_timm(name.removeprefix("timm/"))
    return info if pretrained else info.model_copy(update={"repo": None, "revision": None})


def _from_timm(name: str) -> BackboneInfo:
    import timm

    tagged, revision = RESNETS.get(name, (name, None))
    try:
        known = timm.get_pretrained_cfg(tagged, allow_unregistered=False)
    except RuntimeError as error:
        raise TideError(f"There is no backbone {name!r}. {CHOICES}") from error
    return BackboneInfo(
        architecture=known.architecture,
        repo=known.hf_hub_id or name,
        revision=revision,
        license=known.license,
        mean=known.mean,
        std=known.std,
    )


def _from_config(name: str) -> BackboneInfo:
    from tide_schema.format import file_sha256, json_id
    from tide_schema.hub import model_folder

    folder = model_folder(name, [_CONFIG, _PREPROCESSOR])
    origin: dict[str, Any] = {"repo": name.partition("@")[0], "revision": folder.name}
    if is_folder(name):
        files = sorted(path for path in folder.iterdir() if path.suffix in {".json", ".safetensors", ".bin"})
        origin = {"repo": public_name(name), "revision": json_id(list(map(file_sha256, files)))}
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
        if "architecture" in config:
            known = config["pretrained_cfg"]
            stated = {key: known[key] for key in ("mean", "std", "license") if key in known}
            settings = config.get("model_args", {})
            return BackboneInfo(architecture=config["architecture"], config=settings, **origin, **stated)
        known = json.loads((folder / _PREPROCESSOR).read_bytes()) if (folder / _PREPROCESSOR).exists() else {}
        stated = {key: known[f"image_{key}"] for key in ("mean", "std") if known.get(f"image_{key}")}
        config = config.get("vision_config", config)  # The image half of a model such as CLIP.
        settings = plain_settings(config)
        return BackboneInfo(
            architecture=config["model_type"], library="transformers", config=settings, **origin, **stated
        )
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise TideError(f"{name} has no {_CONFIG} of a timm or transformers model. {CHOICES}") from error


def plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """A transformers config without its labels, its local path, or anything that names code to fetch."""
    return {
        key: value
        for key, value in config.items()
        if not (key.startswith("_") or key.endswith(("implementation", "dtype", "model_type")) or type(value) is dict)
    }
