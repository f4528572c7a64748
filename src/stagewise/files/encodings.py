"""Finding a text file's encoding, through charset-normalizer."""

import codecs
import re
from typing import BinaryIO

import charset_normalizer

from stagewise.files.reading import MAX_ROW_BYTES, Reading, quoted

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# In order of preference, for text that fits several equally well.
_COMMON = ["cp1252", "cp932", "euc_jis_2004"]
_RARER = ["cp1251", "cp1250", "cp949", "gb18030"]
_FEW_BYTES = 4  # beyond ASCII: too few to tell a lone £ from a Polish or Serbian letter
_WORD = re.compile(rb"[@-\xff]+")
_LETTERS = bytes(range(ord("@"), 256))
_CHUNK_BYTES = 2**18
_ENOUGH_BYTES = 2**22
_ENOUGH_WORDS = 500
_MIN_SAMPLE_BYTES = 600
_CHAOS_TOLERANCE = 0.02


def find_encoding(stream: BinaryIO, reading: Reading) -> str:
    stream.seek(0)
    start = stream.read(4096)
    if start.count(0) > len(start) // 8 or start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _best(start, ["utf_8", *_WIDE], reading).replace("_", "-")
    if _is_utf8(stream):
        return "utf-8"
    words = _words_beyond_ascii(stream)
    # The library takes a short text, or one dense with symbols, for noise.
    sample = b"".join(word + b" 123, " for word in words)
    is_telling = sum(byte > 127 for byte in sample) > _FEW_BYTES
    sample *= 1 + _MIN_SAMPLE_BYTES // len(sample)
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
    """By the library's measure of chaos. Its other measure, of likeness to a language, needs prose."""
    # Words out of context all look somewhat chaotic, so no candidate is ruled out for that alone.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=candidates, threshold=10)
    if not matches:
        raise ValueError(f"{reading.name} is not a table in a known format. If it is text, pass --encoding.")
    limit = min(match.chaos for match in matches) + _CHAOS_TOLERANCE
    equals = {name for match in matches if match.chaos <= limit for name in match.could_be_from_charset}
    return next(name for name in candidates if name in equals)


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
