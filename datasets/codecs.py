"""The bytes of chunks and shards, as Zarr v3's standard codecs lay them out.

Workers encode their own samples, so the process that writes a shard only joins bytes. And a shard
can keep its sound chunks unchanged when others are added or made again.
"""

from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

SHARD_SAMPLES = 20
INDEX_BYTES = 16 * SHARD_SAMPLES + 4
_ABSENT = 2**64 - 1
_BLOSC: dict[str, Any] = {"cname": "lz4", "clevel": 3}


def zarr_codecs() -> list[dict[str, Any]]:
    """What `encode` does, as metadata."""
    return [
        {"name": "blosc", "configuration": _BLOSC | {"shuffle": "bitshuffle"}},
        {"name": "crc32c"},
    ]


def sealed(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(4, "little")


def checksum(data: bytes) -> int:
    return int.from_bytes(data[-4:], "little")


def is_sound(data: bytes) -> bool:
    """Whether sealed bytes match their checksum: then their own CRC is always the same."""
    return len(data) > 4 and google_crc32c.value(data) == _RESIDUE


_RESIDUE = google_crc32c.value(sealed(b"any"))


def encode(values: np.ndarray) -> bytes:
    values = np.ascontiguousarray(values)
    # Blosc's own threads would write the blocks in whichever order they finish.
    blosc.use_threads = False
    name, level = _BLOSC["cname"].encode(), _BLOSC["clevel"]
    return sealed(blosc.compress(values, name, level, blosc.BITSHUFFLE))


def decode(chunk: bytes, out: np.ndarray) -> np.ndarray:
    blosc.decompress(memoryview(chunk)[:-4], out)
    return out


def shard_pieces(chunks: dict[int, bytes]) -> list[bytes]:
    """A shard file, in pieces, from its chunks by their places in it."""
    places = sorted(chunks)
    lengths = np.array([len(chunks[place]) for place in places], np.int64)
    index = np.full((SHARD_SAMPLES, 2), _ABSENT, "<u8")
    index[places] = np.column_stack([np.cumsum(lengths) - lengths, lengths])
    return [*(chunks[place] for place in places), sealed(index.tobytes())]


def chunk_spans(tail: bytes) -> dict[int, slice]:
    """Where each chunk lies, from a shard's last INDEX_BYTES. Empty if those are damaged."""
    if len(tail) != INDEX_BYTES or not is_sound(tail):
        return {}
    rows = np.frombuffer(tail[:-4], "<u8").reshape(-1, 2).tolist()
    return {place: slice(at, at + size) for place, (at, size) in enumerate(rows) if at != _ABSENT}
