"""Files that hold their own checksum, in a place that other readers of their format ignore.

That is a key in JSON, the metadata in Parquet, and the comment of a zip archive, which is what
PyTorch's checkpoints and NumPy's `.npz` files are.
"""

import re
import zlib

KEY, BLANK = "checksum_of_file", "crc32:00000000"
_STORED = re.compile(rb"crc32:([0-9a-f]{8})")
_JSON_END = re.compile(rb',\n "%b": "%b"\n}\Z' % (KEY.encode(), _STORED.pattern))
_PARQUET_KEY = KEY.encode() + b"\x18\x0e"  # then Thrift's tag and length of the value
_ZIP_COMMENT = len(BLANK).to_bytes(2, "little")  # its length, which ends an archive without one


def in_json(content: bytes) -> bytes:
    """Adds the checksum to an indented JSON object."""
    return filled(content.removesuffix(b"\n}") + f',\n "{KEY}": "{BLANK}"\n}}'.encode())


def without_json_key(content: bytes) -> bytes:
    found = _JSON_END.search(content, max(0, len(content) - 64))
    return content[: found.start()] + b"}" if found else content


def in_zip(content: bytes) -> bytes:
    return filled(content[:-2] + _ZIP_COMMENT + BLANK.encode())


def filled(content: bytes) -> bytes:
    """Puts the checksum in place of the last `BLANK`."""
    start = content.rindex(BLANK.encode()) + len("crc32:")
    return content[:start] + _of(content, start) + content[start + 8 :]


def matches(content: bytes) -> bool | None:
    """Whether the checksum is right. None if there is none, as in an old or truncated file."""
    if content.startswith(b"{"):
        found = _JSON_END.search(content, max(0, len(content) - 64))
    elif content.endswith(b"PAR1"):
        footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        key = content.find(_PARQUET_KEY, max(0, footer))
        found = _STORED.match(content, key + len(_PARQUET_KEY)) if key >= 0 else None
    else:
        found = _STORED.fullmatch(content, max(0, len(content) - len(BLANK)))
    return found[1] == _of(content, found.start(1)) if found else None


def _of(content: bytes, start: int) -> bytes:
    """The CRC of all but the eight digits at `start`."""
    view = memoryview(content)
    return b"%08x" % zlib.crc32(view[start + 8 :], zlib.crc32(view[:start]))
