"""Read a table in any supported format as rows of named cells."""

import lzma
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import datasets

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import MAX_NESTING_DEPTH, ColumnSpec, Row
from hjd_al.importers.tables.delimited import read_delimited
from hjd_al.importers.tables.files import get_format_suffix
from hjd_al.importers.tables.records import read_json, read_objects, read_parquet
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.tables.workbooks import read_workbook

Table = str | Path | Iterable[Mapping[str, Any]]  # a file, a data set's name, or rows such as a DataFrame's
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys(JSON_SUFFIXES, read_json),
}
_READERS = {**_TEXT_READERS, ".parquet": read_parquet, ".xlsx": read_workbook}


@contextmanager
def annotate_read_errors(source: Table) -> Iterator[None]:
    """Convert errors from reading `source` to an `InputError` whose message starts with the file's name."""
    source = source if isinstance(source, str | Path) else "The rows"
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except UnicodeError as error:
        raise InputError(f'{source}: its encoding is unknown. Save it as UTF-8 (in Excel: "CSV UTF-8").') from error
    except RecursionError as error:
        raise InputError(
            f"{source}: it is nested over {MAX_NESTING_DEPTH} levels deep. Give one flat object a row."
        ) from error
    except MemoryError as error:
        raise InputError(f"{source}: it does not fit in memory. Split it into smaller files.") from error
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{source}: it cannot be unpacked ({error}). Copy or compress it again.") from error
    except OSError as error:
        raise InputError(f"{source}: it cannot be read ({error.strerror or error}).") from error


def read_table(
    source: Table, columns: ColumnSpec, import_log: ImportLog, split: str | None = None, config: str | None = None
) -> Iterator[Row]:
    """Return an iterator over the non-empty rows. Consume it inside `annotate_read_errors`."""
    if not isinstance(source, str | Path):
        return read_objects(source, columns)
    name = str(source)
    path = Path(source)
    reader = _READERS.get(get_format_suffix(name))
    if path.is_dir() or (not path.exists() and not reader and name.count("/") == 1):
        return _read_dataset(name, columns, split, config, import_log)
    if not path.exists():
        raise InputError("no such file. Check the path, or give a Hugging Face data set as owner/name.")
    if not reader:
        raise InputError("this format cannot be read. Save it as .csv, .tsv, .txt, .json, .jsonl, .parquet or .xlsx.")
    return reader(str(path.absolute()), columns, import_log)


def _read_dataset(
    name: str, columns: ColumnSpec, split: str | None, config: str | None, import_log: ImportLog
) -> Iterator[Row]:
    if any((Path(name) / file).exists() for file in ("state.json", "dataset_dict.json")):
        with _translate_dataset_errors():
            data = datasets.load_from_disk(name)
        yield from read_objects(data[_select_split(data, split)] if isinstance(data, dict) else data, columns)
        return
    with _translate_dataset_errors():
        configs = datasets.get_dataset_config_names(name)
        try:
            builder = datasets.load_dataset_builder(name, config)
        except ValueError as error:
            if config in configs or (len(configs) == 1 and not config):
                raise
            raise InputError(f"it has the configs {', '.join(configs[:50])}. Choose one with --config.") from error
    split = _select_split(builder.config.data_files, split)
    files = builder.config.data_files[split]
    # `datasets` infers the types of a text file's cells, which turns the id 007 into 7 and "null" into None.
    if all(get_format_suffix(file) in _TEXT_READERS for file in files) and not _needs_dataset_card(builder):
        for file in files:
            for location, cells in _TEXT_READERS[get_format_suffix(file)](file, columns, import_log):
                yield f"{Path(file).name} {location}", cells
    else:
        with _translate_dataset_errors():
            data = datasets.load_dataset(name, config, split=split)
        yield from read_objects(data, columns)


def _needs_dataset_card(builder: Any) -> bool:
    """Return whether the data set card defines class names, column names, or the key that holds the rows."""
    has_classes = any(hasattr(feature, "names") for feature in (builder.info.features or {}).values())
    return has_classes or any(getattr(builder.config, key, None) for key in ("column_names", "names", "field"))


def _select_split(splits: Iterable[Any], split: str | None) -> str:
    names = list(map(str, splits))
    if split not in names and (split or len(names) > 1):
        raise InputError(f"it has the splits {', '.join(names)}. Choose one with --split.")
    return split or names[0]


@contextmanager
def _translate_dataset_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub and datasets raise many unrelated types
        reason = str(error).partition("\n")[0]
        raise InputError(f"it is no file, and no Hugging Face data set ({reason}). Check the name.") from error
