"""Annotator attributes, such as an age group or a country."""

from collections.abc import Mapping

from sqlite_utils import Database

from hjd_al.util.hashing import compute_digest


class AttributeRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def set_values(self, annotator: int, values: Mapping[str, str]) -> None:
        """Store `values` and retain the annotator's other attributes. An empty value deletes its attribute.

        Nothing is stored for an erased annotator.
        """
        with self.db.atomic():
            self.db.conn.executemany(
                "INSERT OR REPLACE INTO attributes SELECT key, ?, ? FROM annotators WHERE key = ? AND NOT erased",
                [(name, value, annotator) for name, value in values.items()],
            )
            self.db.execute("DELETE FROM attributes WHERE annotator = ? AND value = ''", [annotator])

    def get_all(self) -> dict[int, dict[str, str]]:
        """Return the attributes by annotator key, for the annotators who have any."""
        values_by_annotator: dict[int, dict[str, str]] = {}
        for annotator, name, value in self.db.execute("SELECT * FROM attributes ORDER BY annotator, name"):
            values_by_annotator.setdefault(annotator, {})[name] = value
        return values_by_annotator

    def get_version(self) -> str:
        """Return a digest that changes whenever an attribute does."""
        return compute_digest(self.get_all())
