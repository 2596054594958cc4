"""Who may talk to the page's server, and what a refused request is told."""

import re
import secrets

from flask import Flask, Response, abort, g, jsonify, request
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from tide_annotate.marking.folder import Conflict
from tide_annotate.marking.workspace import NotFound
from tide_annotate.marks.coco import first_fault
from tide_schema.errors import TideError
from tide_schema.runtime.console import disk_fault

# Any port, since an SSH tunnel's end may have another.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guard(app: Flask, token: str) -> None:
    """Let in only requests for a loopback host, from the page itself, whose path starts with `token`."""

    @app.before_request
    def check() -> None:
        if not _LOOPBACK.fullmatch(host := request.headers.get("Host", "")):
            abort(403, "Open the page at 127.0.0.1 or localhost. From another machine, use an SSH tunnel.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "Requests from other pages are refused.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(errors="replace"), token.encode()):
            abort(403, "Open the whole address that `tide-annotate mark` printed. It changes with each start.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS | g.get("headers", {}))
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    @app.errorhandler(ValidationError)
    def malformed(error: ValidationError) -> tuple[Response, int]:
        return jsonify(error=f"The request is malformed: {first_fault(error)}"), 400

    @app.errorhandler(TideError)
    def mistaken(error: TideError) -> tuple[Response, int]:
        return jsonify(error=str(error)), {NotFound: 404, Conflict: 409}.get(type(error), 400)

    @app.errorhandler(OSError)
    def failed(error: OSError) -> tuple[Response, int]:
        return jsonify(error=disk_fault(error) or str(error)), 500
