"""The page's requests. Images are named only by their keys in the dataset's listing, never by a path."""

import io
import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from flask import Blueprint, Flask, Response, g, request, send_file, send_from_directory
from pydantic import BaseModel, Field

from tide_annotate import review
from tide_annotate.marking.assistant import Assistant
from tide_annotate.marking.builds import Builds
from tide_annotate.marking.guard import guard
from tide_annotate.marking.labelme import Packed, Part, pack, unpack
from tide_annotate.marking.outline import Gesture, outline
from tide_annotate.marking.parts import change_family, change_part
from tide_annotate.marking.workspace import NotFound, Workspace
from tide_annotate.review.commands import build_words
from tide_annotate.review.tiles import TINT, concept_colours
from tide_schema.format import MAP_SIZE
from tide_schema.names import fold

if TYPE_CHECKING:
    from tide_annotate.marking.preview import Forecast

MAX_REQUEST_BYTES = 4_000_000

_FOUND = 60
_Name = Annotated[str, Field(max_length=100)]
Json = dict[str, Any]


class _Save(BaseModel):
    revision: str
    parts: Annotated[list[Part], Field(min_length=1)]


class _Outline(BaseModel):
    base: Packed = None
    gestures: Annotated[list[Gesture], Field(max_length=200)]


class _PartChange(BaseModel):
    old: str | None = None
    new: _Name | None = None


class _Family(BaseModel):
    name: _Name
    classes: list[str]


def make_app(workspace: Workspace, assistant: Assistant, builds: Builds, token: str) -> Flask:
    """The page and its requests, all under `/token/`."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    guard(app, token)
    for routes in (_files(workspace, builds), _marks(workspace, assistant), _models(workspace, assistant, builds)):
        app.register_blueprint(routes, url_prefix=f"/{token}")
    return app


def _files(workspace: Workspace, builds: Builds) -> Blueprint:
    routes = Blueprint("files", __name__)

    @routes.get("/", defaults={"name": "page.html"})
    @routes.get("/static/<name>")
    def static(name: str) -> Response:
        shared = name in ("common.css", "common.js")
        folder = Path(review.__file__).parent if shared else Path(__file__).with_name("static")
        # Windows may have registered another type for scripts.
        return send_from_directory(folder, name, mimetype="text/javascript" if name.endswith(".js") else None)

    @routes.get("/picture")
    def picture() -> Response:
        side, encoded = 256 if "small" in request.args else 1280, io.BytesIO()
        loaded = workspace.image(_argument("key")).load(side)
        loaded.thumbnail((side, side))
        loaded.save(encoded, "JPEG", quality=90)
        g.headers = {"Cache-Control": "private, max-age=3600"}
        return Response(encoded.getvalue(), mimetype="image/jpeg")

    @routes.get("/built-gallery")
    def gallery() -> Response:
        if not builds.gallery.is_file():
            raise NotFound("There is no gallery yet. Build the set first.")
        g.headers = {"Content-Security-Policy": "frame-ancestors 'none'"}  # It carries its own policy.
        return send_file(builds.gallery)

    return routes


def _marks(workspace: Workspace, assistant: Assistant) -> Blueprint:
    routes = Blueprint("marks", __name__)
    sizes = Counter((file.label, file.domain) for file in workspace.images.values())

    def done() -> set[str]:
        return (workspace.folder.marked | workspace.folder.elsewhere.keys()) & workspace.images.keys()

    @routes.get("/overview")
    def overview() -> Json:
        marked = Counter((workspace.images[key].label, workspace.images[key].domain) for key in done())
        classes = [
            entry.model_dump(include={"name", "family", "concepts"})
            | {"domains": [(d, sizes[entry.name, d], marked[entry.name, d]) for d in workspace.domains]}
            for entry in map(workspace.entry, workspace.classes)
        ]
        return {
            "dataset": workspace.listing.info.name,
            "classes": classes,
            "colours": list(concept_colours(workspace.lists.values()).items()),
            "command": shlex.join(["tide-annotate", *build_words(workspace.build_arguments())]),
            "folder": str(workspace.folder.path),
            "mapSize": MAP_SIZE,
            "tint": TINT,
        }

    @routes.get("/find")
    def find() -> Json:
        if text := fold(request.args.get("text", "")):
            keys = [key for key in workspace.images if text in fold(key)]
        else:
            keys = [file.key for file in workspace.files(*_place(assistant)) if file.key in workspace.images]
        marked, start = done(), max(request.args.get("start", 0, type=int), 0)
        keys.sort(key=lambda key: key not in marked)
        return {"total": len(keys), "found": [(key, key in marked) for key in keys[start : start + _FOUND]]}

    @routes.get("/marks")
    def read() -> Json:
        image = workspace.image(_argument("key"))
        revision, parts = workspace.read(image.key)
        assistant.look_at(image.key)
        about = {"key": image.key, "label": image.label, "domain": image.domain, "revision": revision}
        elsewhere = workspace.folder.elsewhere.get(image.key)
        return about | {"parts": [part.model_dump() for part in parts], "elsewhere": elsewhere and str(elsewhere)}

    @routes.post("/marks")
    def write() -> Json:
        asked = _Save.model_validate_json(request.data)
        return {"revision": workspace.write(_argument("key"), asked.revision, asked.parts)}

    @routes.post("/part")
    def part() -> Json:
        asked = _PartChange.model_validate_json(request.data)
        change_part(workspace, _argument("label"), asked.old, asked.new)
        return {}

    @routes.post("/family")
    def family() -> Json:
        asked = _Family.model_validate_json(request.data)
        change_family(workspace, _argument("label"), asked.name, asked.classes)
        return {}

    return routes


def _models(workspace: Workspace, assistant: Assistant, builds: Builds) -> Blueprint:
    routes = Blueprint("models", __name__)

    @routes.get("/next")
    def offer() -> Json:
        return {"key": assistant.offer(_place(assistant))}

    @routes.post("/outline")
    def outlined() -> Json:
        asked, key = _Outline.model_validate_json(request.data), _argument("key")
        assistant.look_at(key)
        if not (propose := assistant.embedded.get(key)):
            return {"ready": False}
        return {"ready": True, "mask": pack(outline(propose, unpack(asked.base), asked.gestures))}

    @routes.get("/status")
    def status() -> Json:
        """The maps are left out if the page has them already, as it shows by sending their `stamp`."""
        place, key = _place(assistant), request.args.get("key", "")
        found: Json = {
            "clickable": key in assistant.embedded,
            "segmenterFault": assistant.segmenter_fault,
            "matcherFault": assistant.matcher_fault(place),
            "build": builds.status.model_dump() | {"gallery": builds.gallery.is_file()},
            "progress": 0,
        }
        if preview := assistant.previews.get(place):
            as_of, forecast = preview.as_of, preview.forecast
            stamp = f"{as_of} {key} {key in forecast.maps}"
            found |= {"progress": preview.progress, "current": as_of == workspace.edited, "stamp": stamp}
            if stamp != request.args.get("stamp"):
                # Accepting a borrowed map would pass another domain's marks off as this one's, so it is not suggested.
                opened = _maps(forecast, key) if key in forecast.maps else []
                found["forecast"] = {
                    "strip": [(each, _maps(forecast, each)) for each in forecast.strip],
                    "opened": [(name, mask) for name, mask in opened if name not in forecast.borrowed],
                    "change": forecast.change,
                    "borrowed": forecast.borrowed,
                }
        return found

    @routes.post("/build")
    def build() -> Json:
        builds.start()
        return {}

    return routes


def _argument(name: str) -> str:
    return request.args.get(name, "")


def _place(assistant: Assistant) -> tuple[tuple[str, ...], str]:
    return assistant.place(_argument("label"), _argument("domain"))


def _maps(forecast: "Forecast", key: str) -> list[tuple[str, str | None]]:
    return list(zip(forecast.concepts, map(pack, forecast.maps[key].masks), strict=True))
