"""From a path, a URI, a pipe or standard input to bytes that can be read twice, and from those to text."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

from stagewise.files.encodings import find_encoding
from stagewise.files.reading import Reading
from stagewise.runtime.locations import open_location

STANDARD_INPUT = "-"
_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}


@contextlib.contextmanager
def open_bytes(location: str, reading: Reading) -> Iterator[BinaryIO]:
    """Decompressed, and seekable: a pipe is copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer
        if location != STANDARD_INPUT:
            stream = stack.enter_context(open_location(location))
        if not stream.seekable() or stream.tell():
            shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
            stream = copy
        start = first_bytes(stream)
        module = next((module for magic, module in _COMPRESSED.items() if re.match(magic, start)), None)
        try:
            stream = stack.enter_context(module.open(stream)) if module else stream
            if not first_bytes(stream):
                raise ValueError(f"{reading.name} is empty.")
            yield stream
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{reading.name} is cut short or damaged: {error}.") from error


def first_bytes(stream: BinaryIO, count: int = 16) -> bytes:
    stream.seek(0)
    start = stream.read(count)
    stream.seek(0)
    return start


@contextlib.contextmanager
def open_text(stream: BinaryIO, reading: Reading) -> Iterator[TextIO]:
    """With every kind of line ending as a newline, and no byte-order mark."""
    encoding = reading.options.encoding or find_encoding(stream, reading)
    try:
        is_utf8 = "é".encode(encoding, "ignore") == "é".encode()
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known. Try cp1252, cp932 or utf-8.") from None
    if not is_utf8 and "utf" not in encoding.lower():
        reading.found["encoding"] = encoding
    stream.seek(0)
    text = io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding)
    try:
        yield text
    except UnicodeError as error:
        remedy = "Name its encoding with --encoding, such as cp1252 or cp932."
        raise ValueError(f"{reading.name} is not all {encoding} text. {remedy}") from error
    finally:
        text.detach()
