"""Cut the metadata out of a PNG or a JPEG, for the files whose metadata Pillow refuses though the pixels are whole."""

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG = b"\xff\xd8"
_JPEG_SCAN = 0xDA
# Comments and application segments, but for Adobe's (0xEE), which says how the colours are coded.
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}


def without_metadata(data: bytes) -> tuple[bytes, bytes]:
    """The file with only what its pixels need, and its EXIF block. A file of another format is left as it is."""
    kept, exif = [], b""
    if data.startswith(_PNG):
        at = len(_PNG)
        while at < len(data):
            kind, end = data[at + 4 : at + 8], at + 12 + int.from_bytes(data[at : at + 4])
            if kind in _PNG_PIXELS:
                kept.append(data[at:end])
            elif kind == b"eXIf":
                exif = data[at + 8 : end - 4]
            elif not kind.isalpha():
                break
            at = end
        return _PNG + b"".join(kept), exif
    if data.startswith(_JPEG):
        at = len(_JPEG)
        while at + 4 < len(data) and data[at] == 0xFF and data[at + 1] != _JPEG_SCAN:
            end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
            if data[at + 1] not in _JPEG_METADATA:
                kept.append(data[at:end])
            elif data.startswith(b"Exif\0\0", at + 4):
                exif = exif or data[at + 4 : end]
            at = end
        return _JPEG + b"".join(kept) + data[at:], exif
    return data, exif
