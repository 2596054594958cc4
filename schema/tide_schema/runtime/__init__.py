"""What any command needs: the terminal, the cache folder, atomic writes and threads."""

from tide_schema.runtime.arguments import as_list
from tide_schema.runtime.atomic import write_file, writing
from tide_schema.runtime.cache import cache_folder, remember_images, remembered_images
from tide_schema.runtime.console import log, progress, run_command
from tide_schema.runtime.lazy import lazy_exports
from tide_schema.runtime.threads import map_ahead

__all__ = [
    "as_list",
    "cache_folder",
    "lazy_exports",
    "log",
    "map_ahead",
    "progress",
    "remember_images",
    "remembered_images",
    "run_command",
    "write_file",
    "writing",
]
