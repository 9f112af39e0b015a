"""The project's SQLite database, which holds all of its persistent state."""

import sqlite3
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from pathlib import Path

from sqlite_utils import Database
lazy from filelock import FileLock

from hjd_al.errors import HjdError
from hjd_al.storage import snapshots
from hjd_al.storage.allocation import AllocationRepository
from hjd_al.storage.annotators import AnnotatorRepository
from hjd_al.storage.attributes import AttributeRepository
from hjd_al.storage.backend_bindings import BindingRepository
from hjd_al.storage.campaign import CampaignRepository
from hjd_al.storage.clusters import ClusterRepository
from hjd_al.storage.guidelines import GuidelineRepository
from hjd_al.storage.imports import ImportRepository
from hjd_al.storage.inclusion_probabilities import SamplingRepository
from hjd_al.storage.invitations import InviteRepository
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.labels import LabelRepository
from hjd_al.storage.ledger import Ledger
from hjd_al.storage.provenance import ProvenanceRepository
from hjd_al.storage.read_cache import CachingDatabase
from hjd_al.storage.reannotations import ReannotationRepository
from hjd_al.storage.replies import ReplyRepository
from hjd_al.storage.results import ResultRepository
from hjd_al.storage.reviews import ReviewRepository
from hjd_al.storage.schema import FORMATS, migrations
from hjd_al.storage.scores import ScoreRepository
from hjd_al.storage.sql import erase_deleted_rows, open_write_transaction
from hjd_al.task import MAIN_QUESTION, Task
from hjd_al.util.atomic import replace_atomically


class Store:
    """Database connection, with one repository for each group of tables.

    A store is scoped to one `question`, which selects the rows of the repositories that receive it.
    """

    def __init__(self, db: Database, path: Path | None = None, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.path = path  # None for a temporary store
        self.question = question

        self.annotators = AnnotatorRepository(db)
        self.attributes = AttributeRepository(db)
        self.bindings = BindingRepository(db)
        self.campaign = CampaignRepository(db)
        self.clusters = ClusterRepository(db)
        self.imports = ImportRepository(db)
        self.invites = InviteRepository(db)
        self.items = ItemRepository(db)
        self.provenance = ProvenanceRepository(db)
        self.reannotations = ReannotationRepository(db)
        self.replies = ReplyRepository(db)

        self.guidelines = GuidelineRepository(db, question)
        self.labels = LabelRepository(db, question)
        self.ledger = Ledger(db, question)
        self.results = ResultRepository(db, question)
        self.allocation = AllocationRepository(db)
        self.reviews = ReviewRepository(db, question)
        self.sampling = SamplingRepository(db, question)
        self.scores = ScoreRepository(db, question)

    @classmethod
    def open(cls, path: Path) -> Store:
        """Open the database at `path`, creating or migrating it if necessary.

        Raises:
            HjdError: The file is empty, or is missing although the project has had one.
        """
        lock_path = path.with_name(".migration.lock")  # two commands may open the database at once
        if not path.exists():
            with FileLock(lock_path):
                if not path.exists():
                    _create_database(path)
        _require_non_empty_file(path)
        store = cls(_wrap_connection(sqlite3.connect(path, timeout=30)), path)
        if store._list_pending_migrations(path):
            with FileLock(lock_path):
                if pending_migrations := store._list_pending_migrations(path):
                    store.create_snapshot(f"before-{pending_migrations[0]}")
                    store.db.enable_wal()
                    migrations.apply(store.db)
        return store

    @classmethod
    def create_temporary(cls, source_path: Path | None = None) -> Store:
        """Return a store that is deleted when it is closed, as a copy of `source_path`, which may be read-only."""
        store = cls(_wrap_connection(sqlite3.connect("")))
        if source_path:
            _require_non_empty_file(source_path)
            with closing(snapshots.connect_read_only(source_path)) as source:
                source.backup(store.db.conn)
            store._list_pending_migrations(source_path)
        migrations.apply(store.db)
        return store

    def transaction(self) -> AbstractContextManager[object]:
        """Open a transaction, or a savepoint inside another. It reads one snapshot; an exception rolls it back."""
        return self.db.atomic()

    def write_transaction(self) -> AbstractContextManager[object]:
        """Open a transaction that waits for the write lock first. Use it if another connection may write meanwhile."""
        return open_write_transaction(self.db)

    def is_intact(self) -> bool:
        """Return whether the database passes SQLite's integrity and foreign key checks."""
        integrity_result = self.db.execute("PRAGMA integrity_check(1)").fetchone()[0]
        return integrity_result == "ok" and not self.db.execute("PRAGMA foreign_key_check").fetchone()

    def for_question(self, question: str) -> Store:
        """Return a store on the same connection that is scoped to `question`."""
        store = Store(self.db, self.path, question)
        store.replies = self.replies  # `collect_requested_keys` must see the lookups for every question
        return store

    def for_round(self, round_number: int) -> Store:
        """Return a store for this question whose ledger lists only the answers that one round requested."""
        store = self.for_question(self.question)
        origins = self.guidelines.read_history().origins
        vote_keys = frozenset(key for key in origins if origins[key].round == round_number)
        store.ledger = Ledger(self.db, self.question, vote_keys)
        return store

    def create_temporary_copy(self, tasks: Mapping[str, Task]) -> Store:
        """Return a temporary copy with the labels of `tasks`, for dry runs."""
        temporary_store = Store(_wrap_connection(sqlite3.connect("")))
        self.db.conn.backup(temporary_store.db.conn)
        temporary_store.labels.sync_tasks(tasks)
        return temporary_store

    def create_snapshot(self, name: str) -> None:
        if self.path:
            snapshots.create_snapshot(self.db.conn, self.path, name)

    def create_change_snapshot(self) -> None:
        """Create a snapshot after a committed manual change, such as an exclusion, which no pull could recover."""
        self.create_snapshot("latest-change")

    def create_pre_import_snapshot(self) -> None:
        """Save the state that undoes the next import, under the number that `create_import_snapshot` will use."""
        if self.path:
            self.create_snapshot(f"before-{snapshots.find_next_snapshot_name(self.path, 'import')}")

    def create_import_snapshot(self) -> None:
        """Create a snapshot after an import, because no backend has a copy of the imported votes."""
        if self.path:
            self.create_snapshot(snapshots.find_next_snapshot_name(self.path, "import"))

    @property
    def is_erasing(self) -> bool:
        return bool(self.db.execute("SELECT 1 FROM meta WHERE key = 'erasing'").fetchone())

    def start_erasure(self, *annotator_keys: int) -> None:
        """Delete the annotators' data. `is_erasing` stays true until `finish_erasure`, even after a crash."""
        self.db.execute("PRAGMA secure_delete = ON")  # off in some SQLite builds; a crash may precede the VACUUM
        with self.db.atomic():
            for annotator in annotator_keys:
                self.invites.delete_invite(annotator)
                self.annotators.erase_annotator(annotator)
            self.results.invalidate_all()
            self.db.execute("DELETE FROM updates")  # a summary may describe individual annotators
            self.scores.delete_comparisons()
            self.db.execute("INSERT OR IGNORE INTO meta VALUES ('erasing', 'true')")

    def finish_erasure(self) -> None:
        """Clear the file's free pages, and replace all snapshots with one new snapshot."""
        erase_deleted_rows(self.db.conn)
        if self.path:
            snapshots.delete_all(self.path)
        with self.db.atomic():
            self.db.execute("DELETE FROM meta WHERE key = 'erasing'")
        self.create_snapshot("after-erasure")

    def _list_pending_migrations(self, path: Path) -> list[str]:
        applied_names = {migration.name for migration in migrations.applied(self.db)}
        if not applied_names:
            raise _build_lost_database_error(path, "empty")
        if applied_names - set(FORMATS):
            raise HjdError(f"{path} was written by a newer hjd-al. Upgrade hjd-al to open it.")
        return [name for name in FORMATS if name not in applied_names]

    def close(self) -> None:
        self.db.close()


def _wrap_connection(connection: sqlite3.Connection) -> Database:
    db = CachingDatabase(connection)
    db.execute("PRAGMA foreign_keys = ON")
    return db


def _create_database(path: Path) -> None:
    if snapshots.list_snapshots(path) or Path(f"{path}-wal").exists():
        raise _build_lost_database_error(path, "missing")
    with replace_atomically(path) as temporary_path, closing(Database(temporary_path, execute_plugins=False)) as db:
        migrations.apply(db)
        db.enable_wal()  # lets `status` read while a round writes


def _require_non_empty_file(path: Path) -> None:
    """Raise if `path` is missing or empty: SQLite would open it as a new database and delete its write-ahead log."""
    if not (path.exists() and path.stat().st_size):
        raise _build_lost_database_error(path, "empty" if path.exists() else "missing")


def _build_lost_database_error(path: Path, state: str) -> HjdError:
    if snapshot_paths := snapshots.list_snapshots(path):
        return HjdError(f"{path} is {state}. Bring it back with `hjd-al restore {snapshot_paths[-1].stem}`.")
    return HjdError(
        f"{path} is {state}, and there is no snapshot. Bring back a backup with `hjd-al restore FILE`, "
        f"or delete {path.name}* to start with no items and no votes."
    )
