"""What any command needs: the terminal, the cache folder, safe ways to replace files, and threads."""

from tide_schema.runtime.arguments import as_list
from tide_schema.runtime.atomic import write_file, writing
from tide_schema.runtime.cache import (
    cache_folder,
    keep_in_cache,
    mark_used,
    remember_images,
    remembered_images,
    trim_cache,
)
from tide_schema.runtime.console import log, progress, run_command
from tide_schema.runtime.lazy import lazy_exports
from tide_schema.runtime.replace import locked, replacing
from tide_schema.runtime.threads import map_ahead

__all__ = [
    "as_list",
    "cache_folder",
    "keep_in_cache",
    "lazy_exports",
    "locked",
    "log",
    "map_ahead",
    "mark_used",
    "progress",
    "remember_images",
    "remembered_images",
    "replacing",
    "run_command",
    "trim_cache",
    "write_file",
    "writing",
]
