"""Test whether a written report still matches the project, without loading the libraries that render it."""

import re
from pathlib import Path

from hjd_al.config.settings import Settings
from hjd_al.pipeline.fingerprint import compute_input_fingerprint
from hjd_al.schemas import ProjectStatus
from hjd_al.storage import Store
from hjd_al.util.atomic import write_text_atomically
from hjd_al.util.hashing import compute_digest

_SIGNATURE = b'<meta name="generator" content="hjd-al">'
_FINGERPRINT = re.compile(r'<meta name="fingerprint" content="(\w*)">')
_HEADER_BYTES = 400
_OUTDATED_NOTE = (
    '<p class="note" id="outdated"><b>This page is out of date:</b> the project has changed since it was written. '
    "<code>hjd-al report</code> rewrites it.</p>"
)


def compute_fingerprint(settings: Settings, store: Store, status: ProjectStatus) -> str:
    """Return a digest of everything that the report is rendered from."""
    return compute_digest(
        status.model_dump_json(),
        settings.model_dump_json(),
        compute_input_fingerprint(settings, store),
        store.items.get_version(),
        store.scores.list_serialized_comparisons(),
        store.ledger.count_responses(),
        [(participant.annotator, participant.checks_failed) for participant in store.invites.list_participants()],
        [name for name, invite in store.invites.get_all().items() if invite.guest],
    )


def is_report(path: Path) -> bool:
    return path.is_file() and _SIGNATURE in _read_header(path)


def read_fingerprint(path: Path) -> str:
    """Return the fingerprint of the report at `path`, or "" if it has none."""
    match = _FINGERPRINT.search(_read_header(path).decode(errors="replace"))
    return match[1] if match else ""


def mark_outdated(path: Path) -> None:
    """Replace the next step at the top of the report at `path` with a note that the page is out of date."""
    page = path.read_text(encoding="utf-8")
    if _OUTDATED_NOTE not in page:
        page = re.sub(r"<p><b>Next:</b>.*?</p>", "", _FINGERPRINT.sub("", page, count=1), count=1)
        write_text_atomically(path, page.replace("<body>", f"<body>\n{_OUTDATED_NOTE}", 1))


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
