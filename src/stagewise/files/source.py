"""From a path, a URI, a pipe or standard input to bytes that can be read twice, and from those to text.

chardet guesses the encoding, because it is right from a few words, where charset-normalizer needs prose.
"""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

import chardet

from stagewise.files.reading import MAX_ROW_BYTES, Reading, quoted
from stagewise.runtime.locations import open_location

STANDARD_INPUT = "-"
_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_COMMON = ["cp1252", "cp932", "euc_jp"]
_RARER = ["cp1250", "cp1251", "gb18030", "cp949"]
_FEW_BYTES = 4  # beyond ASCII: too few to tell a lone £ from a Polish or Serbian letter
_WORD = re.compile(rb"[@-\xff]+")
_LETTERS = bytes(range(ord("@"), 256))
_CHUNK_BYTES = 2**18
_ENOUGH_BYTES = 2**22
_ENOUGH_WORDS = 500


@contextlib.contextmanager
def open_bytes(location: str, reading: Reading) -> Iterator[BinaryIO]:
    """Decompressed, and seekable: a pipe is copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer
        if location != STANDARD_INPUT:
            stream = stack.enter_context(open_location(location))
        if not stream.seekable() or stream.tell():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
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
    encoding = reading.options.encoding or _find_encoding(stream, reading)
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


def _find_encoding(stream: BinaryIO, reading: Reading) -> str:
    stream.seek(0)
    start = stream.read(4096)
    if start.count(0) > len(start) // 8 or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _likeliest_encoding(start, _UNICODE + _COMMON, reading)
    if _is_utf8(stream):
        return "utf-8"
    words = _words_beyond_ascii(stream)
    sample = b" ".join(words)
    is_telling = sum(byte > 127 for byte in sample) > _FEW_BYTES
    encoding = reading.in_training.get("encoding") or _likeliest_encoding(
        sample, _COMMON + _RARER * is_telling, reading
    )
    example = words[0].decode(encoding, "replace")
    reading.warn("encoding", f"Read the text as {encoding}, as in {quoted(example)}; --encoding overrides.")
    return encoding


def _is_utf8(stream: BinaryIO) -> bool:
    """As far as some way past the first byte beyond ASCII."""
    stream.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")()
    checked_bytes = 0
    line_bytes = 0  # a line past the limit will be refused, however far it goes on
    try:
        while checked_bytes < _ENOUGH_BYTES and line_bytes <= MAX_ROW_BYTES:
            chunk = stream.read(_CHUNK_BYTES)
            if checked_bytes or not chunk.isascii():
                decoder.decode(chunk, final=not chunk)
                checked_bytes += len(chunk)
            if not chunk:
                break
            line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
    except UnicodeDecodeError:
        return False
    return True


def _likeliest_encoding(sample: bytes, candidates: list[str], reading: Reading) -> str:
    encoding = chardet.detect(sample, include_encodings=candidates, compat_names=False)["encoding"]
    if encoding is None:
        raise ValueError(f"{reading.name} is not a table in a known format. If it is text, pass --encoding.")
    return encoding


def _words_beyond_ascii(stream: BinaryIO) -> list[bytes]:
    """The detector expects prose. Digits, and words repeated down a column, would mislead it."""
    stream.seek(0)
    words: dict[bytes, None] = {}
    rest = b""
    while chunk := rest + (new := stream.read(_CHUNK_BYTES)):
        whole = (chunk.rstrip(_LETTERS) if new else chunk) or chunk  # not half a character
        rest = chunk[len(whole) :]
        if not whole.isascii():
            words |= dict.fromkeys(word for word in _WORD.findall(whole) if not word.isascii())
        if len(words) > _ENOUGH_WORDS or (words and stream.tell() > _ENOUGH_BYTES):
            break
    return list(words)


class RowTooLongError(ValueError):
    """A type of its own, so that a reader can tell it from its library's errors."""


def row_too_long(line: int, reading: Reading, hint: str) -> RowTooLongError:
    limit = f"{MAX_ROW_BYTES >> 20} MiB"
    return RowTooLongError(
        f"Line {line} of {reading.name} starts a row of over {limit}, which is the limit.{hint}"
    )


def read_lines(text: TextIO, reading: Reading, hint: str = "") -> Iterator[str]:
    """From the start of the file. A line that is too long is refused before it is all in memory."""
    text.seek(0)
    for number in itertools.count(1):
        line = text.readline(MAX_ROW_BYTES + 1)
        if not line:
            return
        may_be_too_long = 4 * len(line) > MAX_ROW_BYTES  # a character has up to four bytes
        if may_be_too_long and len(line.removesuffix("\n").encode()) > MAX_ROW_BYTES:
            raise row_too_long(number, reading, hint)
        yield line
