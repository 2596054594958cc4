"""A domain's binary maps: one sharded zarr array of packed bits.

zarr writes it. Reading goes straight to the verified shards, since zarr's own read costs a millisecond a call.
"""

import json
import struct
from pathlib import Path

import numpy as np
from numcodecs import Zstd

from tide_schema.errors import FormatError
from tide_schema.format.files import SetFiles

CHUNK_MAPS = 8
SHARD_MAPS = 8192

_INDEX_ENTRY = struct.Struct("<QQ")
_CRC_BYTES = 4


class MapWriter:
    """Appends maps to a new array, a shard at a time."""

    def __init__(self, path: Path, size: int) -> None:
        import zarr
        from zarr.codecs import Crc32cCodec, ZstdCodec

        self._shape = (size, size // 8)
        self._array = zarr.create_array(
            path,
            shape=(0, *self._shape),
            chunks=(CHUNK_MAPS, *self._shape),
            shards=(SHARD_MAPS, *self._shape),
            dtype="uint8",
            fill_value=0,
            compressors=[ZstdCodec(level=3), Crc32cCodec()],
            dimension_names=("map", "row", "byte"),
            # A chunk that zarr leaves out reads as zeros, which would say "not visible".
            config={"write_empty_chunks": True},
        )
        self._waiting: list[np.ndarray] = []

    def add(self, masks: np.ndarray) -> None:
        """masks: (map, height, width) bool."""
        for packed in np.packbits(masks, axis=-1):
            self._waiting.append(packed)
            if len(self._waiting) == SHARD_MAPS:
                self._flush()

    def close(self) -> int:
        """Write the last shard and return the number of maps."""
        if self._waiting:
            self._flush()
        return int(self._array.shape[0])

    def _flush(self) -> None:
        self._array.append(np.stack(self._waiting))
        self._waiting.clear()


class MapReader:
    """Reads runs of maps from the array at `path` in a set, which must hold `count` of them."""

    def __init__(self, files: SetFiles, path: str, count: int) -> None:
        self._files, self._path, self._count = files, path, count
        self._size = files.manifest.map_size
        self._chunk_maps, self._shard_maps = self._read_metadata()
        self._zstd = Zstd()

    @property
    def shards(self) -> list[str]:
        """The paths of the array's shards."""
        return [self._shard(first) for first in range(0, self._count, self._shard_maps)]

    def verify(self) -> None:
        """Fetch and verify every shard now, and not when it is first read."""
        for shard in self.shards:
            self._files.content(shard)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Maps `start` to `stop`: (map, height, width) bool."""
        if start == stop:
            return np.zeros((0, self._size, self._size), bool)
        first = start - start % self._chunk_maps
        runs = [self._chunk(at)[max(start - at, 0) : stop - at] for at in range(first, stop, self._chunk_maps)]
        return np.unpackbits(np.concatenate(runs)).view(bool).reshape(-1, self._size, self._size)

    def _shard(self, first: int) -> str:
        return f"{self._path}/c/{first // self._shard_maps}/0/0"

    def _chunk(self, first: int) -> np.ndarray:
        shard = self._files.content(self._shard(first))
        chunks_from_end = (self._shard_maps - first % self._shard_maps) // self._chunk_maps
        try:
            offset, length = _INDEX_ENTRY.unpack_from(shard, -_CRC_BYTES - _INDEX_ENTRY.size * chunks_from_end)
            packed = self._zstd.decode(shard[offset : offset + length - _CRC_BYTES])
            return np.frombuffer(packed, np.uint8).reshape(self._chunk_maps, self._size**2 // 8)
        except (struct.error, RuntimeError, ValueError) as error:
            raise FormatError("chunk", f"{self._shard(first)} holds no readable chunk for map {first}.") from error

    def _read_metadata(self) -> tuple[int, int]:
        name, plane = f"{self._path}/zarr.json", [self._size, self._size // 8]
        try:
            array = json.loads(self._files.content(name))
            (sharding,) = (codec["configuration"] for codec in array["codecs"])
            chunk, *chunk_plane = sharding["chunk_shape"]
            shard, *shard_plane = array["chunk_grid"]["configuration"]["chunk_shape"]
            follows = (
                (array["shape"], array["data_type"]) == ([self._count, *plane], "uint8")
                and chunk_plane == shard_plane == plane
                and [codec["name"] for codec in sharding["codecs"]] == ["bytes", "zstd", "crc32c"]
                and [codec["name"] for codec in sharding["index_codecs"]] == ["bytes", "crc32c"]
                and sharding.get("index_location", "end") == "end"
                and chunk > 0 == shard % chunk < shard
            )
        except (ValueError, KeyError, TypeError):
            follows = False
        if not follows:
            raise FormatError("array", f"{name} is not the format's array of {self._count:,} packed maps.")
        return chunk, shard
