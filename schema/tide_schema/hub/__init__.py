"""Reading from and publishing to the Hugging Face Hub."""

from tide_schema.hub.publishing import Destination, Pushed, check_nothing_local, check_repo_id, files_in
from tide_schema.hub.snapshots import VERSION, downloading, in_order, model_folder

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
