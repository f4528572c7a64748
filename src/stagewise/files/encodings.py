"""Finding a text file's encoding.

chardet does the guessing, because it is right from a few words, where charset-normalizer needs prose.
"""

import codecs
import re
from typing import BinaryIO

import chardet

from stagewise.files.reading import MAX_ROW_BYTES, Reading, quoted

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_COMMON = ["cp1252", "cp932", "euc_jp"]
_RARER = ["cp1250", "cp1251", "gb18030", "cp949"]
_FEW_BYTES = 4  # beyond ASCII: too few to tell a lone £ from a Polish or Serbian letter
_WORD = re.compile(rb"[@-\xff]+")
_LETTERS = bytes(range(ord("@"), 256))
_CHUNK_BYTES = 2**18
_ENOUGH_BYTES = 2**22
_ENOUGH_WORDS = 500


def find_encoding(stream: BinaryIO, reading: Reading) -> str:
    stream.seek(0)
    start = stream.read(4096)
    if start.count(0) > len(start) // 8 or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _best(start, _UNICODE + _COMMON, reading)
    if _is_utf8(stream):
        return "utf-8"
    words = _words_beyond_ascii(stream)
    sample = b" ".join(words)
    is_telling = sum(byte > 127 for byte in sample) > _FEW_BYTES
    encoding = reading.in_training.get("encoding") or _best(sample, _COMMON + _RARER * is_telling, reading)
    example = words[0].decode(encoding, "replace")
    reading.doubt("encoding", f"Read the text as {encoding}, as in {quoted(example)}; --encoding overrides.")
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


def _best(sample: bytes, candidates: list[str], reading: Reading) -> str:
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
