"""The TIDE annotation format: its reader, writer and validator, and how a dataset's images are found."""

from typing import TYPE_CHECKING

from tide_schema.errors import FormatError, TideError
from tide_schema.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from tide_schema.format.reader import AnnotationSet, open_set
    from tide_schema.format.validation import validate
    from tide_schema.format.writer import SetWriter
    from tide_schema.images.dataset import AnnotatedImages
else:
    __getattr__ = lazy_exports(
        {
            "AnnotatedImages": "tide_schema.images.dataset",
            "AnnotationSet": "tide_schema.format.reader",
            "open_set": "tide_schema.format.reader",
            "validate": "tide_schema.format.validation",
            "SetWriter": "tide_schema.format.writer",
        }
    )

__all__ = ["AnnotatedImages", "AnnotationSet", "FormatError", "SetWriter", "TideError", "open_set", "validate"]
