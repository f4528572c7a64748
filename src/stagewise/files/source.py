"""From a path, a pipe or standard input to bytes that can be read twice, and from those to text."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import chardet

from stagewise.files.reading import Reading

STANDARD_INPUT = "-"
_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_COMMON, _RARER = ["cp1252", "cp932", "euc_jp"], ["cp1250", "cp1251", "gb18030", "cp949"]
_FEW_BYTES = 4  # beyond ASCII: too few to tell a lone £ from a Polish or Serbian letter
_WORD, _LETTERS = re.compile(rb"[@-\xff]+"), bytes(range(ord("@"), 256))
_CHUNK, _FAR_ENOUGH, _ENOUGH_WORDS = 2**18, 2**22, 500


@contextlib.contextmanager
def open_bytes(path: str | os.PathLike[str], reading: Reading) -> Iterator[BinaryIO]:
    """Decompressed, and seekable: a pipe is copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer
        if os.fspath(path) != STANDARD_INPUT:
            stream = stack.enter_context(Path(path).open("rb"))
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
    encoding = reading.options.encoding or _encoding_of(stream, reading)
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


def _encoding_of(stream: BinaryIO, reading: Reading) -> str:
    start = first_bytes(stream, 4096)
    is_wide = start.count(0) > len(start) // 8 or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    words = [start] if is_wide else _words_beyond_ascii(stream)
    sample = b" ".join(words)
    candidates = _UNICODE + _COMMON + _RARER * (sum(byte > 127 for byte in sample) > _FEW_BYTES)
    guess = chardet.detect(sample, include_encodings=candidates, compat_names=False)
    if guess["encoding"] is None:
        raise ValueError(f"{reading.name} is not a table in a known format. If it is text, pass --encoding.")
    if guess["encoding"] in _UNICODE:
        return guess["encoding"]
    encoding = reading.in_training.get("encoding", guess["encoding"])
    example = words[0].decode(encoding, "replace")[:40]
    reading.doubt("encoding", f"Read the text as {encoding}, as in {example!r}; --encoding overrides.")
    return encoding


def _words_beyond_ascii(stream: BinaryIO) -> list[bytes]:
    """The detector expects prose. Digits, and words repeated down a column, would mislead it."""
    words: dict[bytes, None] = {}
    rest = b""
    while chunk := rest + (new := stream.read(_CHUNK)):
        whole = chunk.rstrip(_LETTERS) if new else chunk  # half a character would not be UTF-8
        rest = chunk[len(whole) :]
        if not whole.isascii():
            words |= dict.fromkeys(word for word in _WORD.findall(whole) if not word.isascii())
        if len(words) > _ENOUGH_WORDS or (words and stream.tell() > _FAR_ENOUGH):
            break
    return list(words)
