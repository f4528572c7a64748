"""Where data is: a local path, or a URI that one of Arrow's file systems opens."""

import errno
import fnmatch
import glob
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.fs

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_uri(location: str) -> bool:
    return _URI.match(location) is not None


def without_secrets(location: str) -> str:
    """For messages. A URI may have a password before its host, and a token in its query."""
    if not is_uri(location):
        return location
    scheme, _, rest = location.partition("?")[0].partition("://")
    return f"{scheme}://{re.sub('^[^/]*@', '', rest)}"


def file_system_of(location: str) -> tuple[Any, str]:
    """Arrow's file system, and the path in it. A local path is absolute, as a worker may be elsewhere."""
    if not is_uri(location):
        return pyarrow.fs.LocalFileSystem(), Path(location).absolute().as_posix()
    try:
        return pyarrow.fs.FileSystem.from_uri(location.replace(" ", "%20"))
    except (pa.ArrowException, ValueError) as error:
        reason = str(error).replace(location, without_secrets(location))
        raise ValueError(f"Arrow cannot open {without_secrets(location)}: {reason}") from None


def local_path(location: str) -> Path | None:
    """None if the data is not on this machine."""
    if not is_uri(location):
        return Path(location)
    return Path(file_system_of(location)[1]) if location.lower().startswith("file:") else None


def is_folder(location: str) -> bool:
    if not is_uri(location):
        return Path(location).is_dir()
    file_system, path = file_system_of(location)
    return file_system.get_file_info(path).type == pyarrow.fs.FileType.Directory


def open_location(location: str) -> Any:
    """A binary stream."""
    if not is_uri(location):
        return Path(location).open("rb")
    file_system, path = file_system_of(location)
    if file_system.get_file_info(path).type != pyarrow.fs.FileType.File:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), without_secrets(location))
    return file_system.open_input_file(path)


def expand(pattern: str) -> list[str]:
    """The location itself, or if it has wildcards and is no file's name, the files that it matches."""
    if is_uri(pattern):
        return _expand_uri(pattern)
    if Path(pattern).exists() or not glob.has_magic(pattern):
        return [pattern]
    found = glob.glob(pattern, recursive=True)  # noqa: PTH207 (it may be absolute)
    return sorted((path for path in found if not Path(path).is_dir()), key=natural_order)


def natural_order(path: str) -> list[Any]:
    """A key that puts part-2 before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]


def _expand_uri(pattern: str) -> list[str]:
    """The wildcards are * and **, since ? starts a URI's query."""
    uri, mark, query = pattern.partition("?")
    if "*" not in uri:
        return [pattern]
    folder_uri = uri[: uri.rindex("/", 0, uri.index("*")) + 1]
    parts = unquote(uri.removeprefix(folder_uri)).split("/")
    file_system, folder = file_system_of(folder_uri + mark + query)
    is_deep = len(parts) > 1 or parts == ["**"]
    selector = pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=is_deep)
    files = [info.path for info in file_system.get_file_info(selector) if info.is_file]
    names = [path.removeprefix(folder).lstrip("/") for path in files]
    found = sorted((name for name in names if _matches(name.split("/"), parts)), key=natural_order)
    return [folder_uri + quote(name, safe="/=") + mark + query for name in found]


def _matches(names: list[str], parts: list[str]) -> bool:
    """As `glob` does on a disk: ** is any number of folders, and no wildcard matches a hidden name."""
    if not names or not parts:
        return not names and parts in ([], ["**"])
    if names[0].startswith(".") and not parts[0].startswith("."):
        return False
    if parts[0] == "**":
        return _matches(names, parts[1:]) or _matches(names[1:], parts)
    return fnmatch.fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
