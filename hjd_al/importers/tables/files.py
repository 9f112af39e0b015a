"""Open files, detecting their compression and encoding."""

import codecs
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import IO, Any

lazy import chardet
lazy import fsspec

from hjd_al.importers.tables.limits import CHUNK_BYTES, read_json_chunks, read_line_chunks
from hjd_al.importers.tables.skipped_rows import ImportLog

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")
# Unicode, and the Windows code pages in which spreadsheets save text.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)
_NON_ASCII_BYTE = re.compile(rb"[\x80-\xff]")
_CONTEXT_BYTES = 200


def get_format_suffix(path: str) -> str:
    """Return the lowercase suffix that identifies the format, such as ".csv" for items.CSV.gz."""
    pure_path = PurePath(path.lower())
    return pure_path.with_suffix("").suffix if pure_path.suffix in COMPRESSION_SUFFIXES else pure_path.suffix


def open_text(path: str, import_log: ImportLog | None = None) -> IO[str]:
    """Check the size limits and open `path` in its detected encoding. `import_log` records any but UTF-8."""
    read_chunks = read_json_chunks if get_format_suffix(path) == ".json" else read_line_chunks
    with open_file(path) as file:
        sample = _extract_sample(read_chunks(file))
    encoding = codecs.lookup(chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8").name
    if import_log and not encoding.startswith("utf-8"):
        lines = sample.decode(encoding, "ignore").splitlines() or [""]
        line = lines[0] if encoding == "utf-16" else next((line for line in lines if not line.isascii()), "")
        start = max(0, next((n for n, character in enumerate(line) if not character.isascii()), 0) - 20)
        example = line[start : start + 50].strip()
        import_log.notes[path] = (
            f"{PurePath(path).name} is not in UTF-8, and was read as {encoding}, as in {example!r}. "
            "If that looks garbled, save the file as UTF-8."
        )
    return open_file(path, "rt", encoding=encoding)


def _extract_sample(chunks: Iterable[bytes]) -> bytes:
    """Consume `chunks`, and return the first non-ASCII lines with some preceding context.

    chardet reads only a prefix of its input, and ASCII lines do not tell encodings apart.
    """
    context = remainder = b""
    for chunk in chunks:
        if 0 < len(remainder) < CHUNK_BYTES:
            remainder += chunk
        elif not remainder and not chunk.isascii() and (match := _NON_ASCII_BYTE.search(chunk)):
            context = chunk[max(0, match.start() - _CONTEXT_BYTES) : match.start()]
            remainder = chunk[match.start() :]
    return context + b"".join(line for line in remainder.splitlines(keepends=True) if not line.isascii())


def open_file(path: str, mode: str = "rb", **options: Any) -> IO[Any]:
    """Open a local file or an hf:// URL, decompressing it according to its suffix."""
    filesystem = fsspec.filesystem("hf" if path.startswith("hf://") else "file")
    file: IO[Any] = filesystem.open(path, mode, compression="infer", **options)
    return file
