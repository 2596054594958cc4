"""Reading from and publishing to the Hugging Face Hub."""

from typing import TYPE_CHECKING

from tide_schema.hub.snapshots import VERSION, downloading, in_order, model_folder
from tide_schema.runtime import lazy_exports

if TYPE_CHECKING:
    from tide_schema.hub.publishing import Destination, Pushed, check_nothing_local, check_repo_id, files_in
else:
    # Opening a set on disk must not pay for importing the Hub's client.
    _PUBLISHING = ("Destination", "Pushed", "check_nothing_local", "check_repo_id", "files_in")
    __getattr__ = lazy_exports(dict.fromkeys(_PUBLISHING, "tide_schema.hub.publishing"))

__all__ = [
    "VERSION",
    "Destination",
    "Pushed",
    "check_nothing_local",
    "check_repo_id",
    "downloading",
    "files_in",
    "in_order",
    "model_folder",
]
