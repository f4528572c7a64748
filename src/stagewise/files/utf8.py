"""A text file's content in UTF-8, which is what Arrow parses."""

import codecs
from typing import Any, TextIO

import numpy as np
import pyarrow as pa


class Utf8Reader:
    """As `text.read(size).encode()`. To decode UTF-8 and encode it again takes as long as to parse it."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        # Once it has given a line, `text` has taken bytes beyond it from its buffer.
        self._reads_bytes = text.encoding == "utf-8-sig" and text.buffer.tell() == 0
        self._held = text.buffer.read(3).removeprefix(codecs.BOM_UTF8) if self._reads_bytes else b""

    def read(self, size: int) -> bytes:
        if not self._reads_bytes:
            return self._text.read(size).encode()
        content = b""
        while not content:
            more = self._text.buffer.read(size)
            content = self._held + more
            end = _end_of_certain_characters(content) if more else len(content)
            content, self._held = content[:end], content[end:]
            if not more:
                break
        if not content.isascii():
            try:
                as_one_cell(content).validate(full=True)
            except pa.ArrowInvalid as error:
                raise UnicodeError from error
        return _with_newlines(content)


def as_one_cell(content: bytes | bytearray) -> Any:
    """An Arrow array of text, without a copy."""
    offsets = np.array([0, len(content)], np.int32)
    return pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(content))


def _end_of_certain_characters(content: bytes) -> int:
    """Before half a character, or half a Windows line ending."""
    tail = content[-3:]
    _, whole_bytes = codecs.utf_8_decode(tail, "ignore", False)
    return len(content) - (len(tail) - whole_bytes) - content.endswith(b"\r")


def _with_newlines(content: bytes) -> bytes:
    """For each kind of line ending. To replace one byte is ten times as fast as to replace two."""
    if b"\r" not in content:
        return content
    characters = np.frombuffer(content, np.uint8)
    has_lone_return = ((characters[:-1] == ord("\r")) & (characters[1:] != ord("\n"))).any()
    if has_lone_return or content.endswith(b"\r"):
        return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.replace(b"\r", b"")
