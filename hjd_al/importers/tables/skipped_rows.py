"""Record the input that was skipped and the assumptions that were made, to report them to the user."""

from hjd_al.schemas import SkippedRecords

_MAX_REPORTED_LOCATIONS = 3


class ImportLog:
    """Counts skipped rows, cells and other units by reason, and collects notes on how a file was read."""

    def __init__(self) -> None:
        self._skipped_by_reason: dict[tuple[str, str], SkippedRecords] = {}
        self.notes: dict[str, str] = {}  # by file or topic: assumptions made while reading

    def record_skipped(self, location: str, reason: str, unit: str = "row") -> None:
        if (summary := self._skipped_by_reason.get((unit, reason))) is None:
            summary = self._skipped_by_reason[unit, reason] = SkippedRecords(
                unit=unit, count=0, reason=reason, places=[]
            )
        summary.count += 1
        if len(summary.places) < _MAX_REPORTED_LOCATIONS:
            summary.places.append(location)

    def list_skipped(self) -> list[SkippedRecords]:
        return list(self._skipped_by_reason.values())

    def list_messages(self) -> list[str]:
        return [*map(str, self.list_skipped()), *self.notes.values()]

    def format_error(self, problem: str) -> str:
        """Return `problem` followed by what was skipped, as the error message for a file without usable rows."""
        return " ".join([problem, *map(str, self.list_skipped())])
