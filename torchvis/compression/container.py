"""The layout of a coded file, and its validation."""

import struct
import zlib
from typing import NamedTuple

MAGIC = b"\x89TVC"
VERSION = 2
MAX_SIDE_LENGTH = 65_535
MAX_PIXEL_COUNT = 500_000_000
ALPHA_DEPTHS = (8, 16, 32)

# Every version starts with the envelope, so that corruption is never reported as a later version.
_ENVELOPE = struct.Struct("<4sII")
_FIELDS = struct.Struct("<BHHH4s")
# From version 2, one byte follows the fields: the alpha depth, plus this flag.
_GREYSCALE_FLAG = 1
_ALPHA_LENGTH = struct.Struct("<I")
_WORD_SIZE = 4  # Of the range coder, in bytes.
HEADER_SIZE = _ENVELOPE.size + _FIELDS.size + 1


class CodedFile(NamedTuple):
    """The contents of a ``.tvc`` file."""

    height: int
    width: int
    quality_hundredths: int
    identity: bytes
    """Identifies the weights."""
    payload: bytes
    """The range coder's words."""
    is_greyscale: bool = False
    alpha_depth: int = 0
    """Bits per alpha sample, or 0 without an alpha channel."""
    alpha_data: bytes = b""


def check_size(height: int, width: int) -> None:
    """Rejects an image that the format cannot hold."""
    lengths_are_valid = all(0 < length <= MAX_SIDE_LENGTH for length in (height, width))
    if not lengths_are_valid or height * width > MAX_PIXEL_COUNT:
        raise ValueError(
            f"got an image of {width} x {height} pixels, expected sides from 1 to "
            f"{MAX_SIDE_LENGTH:,} and at most {MAX_PIXEL_COUNT:,} pixels in all"
        )


def serialize_file(file: CodedFile) -> bytes:
    """Returns the bytes of a file in the current format version."""
    body = _FIELDS.pack(VERSION, file.height, file.width, file.quality_hundredths, file.identity)
    body += bytes([file.alpha_depth + _GREYSCALE_FLAG * file.is_greyscale])
    if file.alpha_depth:
        body += _ALPHA_LENGTH.pack(len(file.alpha_data)) + file.alpha_data
    body += file.payload
    return _ENVELOPE.pack(MAGIC, _ENVELOPE.size + len(body), zlib.crc32(body)) + body


def parse_file(data: bytes) -> CodedFile:
    """Returns the contents of a complete, uncorrupted file of format version 1 or 2.

    >>> parse_file(serialize_file(CodedFile(480, 640, 5000, b"1234", b""))[:-1])
    Traceback (most recent call last):
    ValueError: the coded file is truncated: got 23 bytes, expected 24; copy it again
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"got {type(data).__name__}, expected bytes; use Path(name).read_bytes()")
    body = _verify_envelope(bytes(data))
    version = body[0]
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"got a coded file of format version {version}, expected 1 to {VERSION}; "
            "upgrade torchvis"
        )
    try:
        _, height, width, quality_hundredths, identity = _FIELDS.unpack_from(body)
        flags, offset = (
            (0, _FIELDS.size) if version == 1 else (body[_FIELDS.size], _FIELDS.size + 1)
        )
        alpha_depth, alpha_length = flags & ~_GREYSCALE_FLAG, 0
        if alpha_depth:
            (alpha_length,) = _ALPHA_LENGTH.unpack_from(body, offset)
            offset += _ALPHA_LENGTH.size
    except (struct.error, IndexError):
        raise create_invalid_error("its header is incomplete") from None
    if alpha_depth not in (0, *ALPHA_DEPTHS):
        raise create_invalid_error(f"it has unknown flags {flags:#04x}")
    payload_offset = offset + alpha_length
    if payload_offset > len(body) or (len(body) - payload_offset) % _WORD_SIZE:
        raise create_invalid_error("its payload is not a sequence of 32-bit words")
    check_size(height, width)
    payload, alpha_data = body[payload_offset:], body[offset:payload_offset]
    is_greyscale = bool(flags & _GREYSCALE_FLAG)
    return CodedFile(
        height, width, quality_hundredths, identity, payload, is_greyscale, alpha_depth, alpha_data
    )


def create_invalid_error(reason: str = "its payload does not match its header") -> ValueError:
    """Returns the error for a file that passes its checksum, but that no encoder writes."""
    return ValueError(f"the coded file is invalid: {reason}")


def _verify_envelope(data: bytes) -> bytes:
    """Returns the body of a file whose magic number, length and checksum are correct."""
    magic, length, checksum = _ENVELOPE.unpack_from(data[: _ENVELOPE.size] + bytes(_ENVELOPE.size))
    body = data[_ENVELOPE.size :]
    is_intact = bool(body) and zlib.crc32(body) == checksum
    if is_intact and (magic, length) == (MAGIC, len(data)):
        return body
    if not is_intact and not MAGIC.startswith(data[: len(MAGIC)]):
        raise ValueError(f"got data that start with {magic!r}, expected a torchvis coded file")
    if not is_intact and len(data) < (expected := max(length, _ENVELOPE.size + _FIELDS.size)):
        raise ValueError(
            f"the coded file is truncated: got {len(data)} bytes, expected {expected}; "
            "copy it again"
        )
    raise ValueError("the coded file is corrupt: its checksum does not match; copy it again")
