"""The database schema. To change it, append a migration: released ones are never edited."""

from collections.abc import Callable

from sqlite_utils import Database, Migrations

migrations = Migrations("hjd-al")

NOW_EXPRESSION = "(strftime('%Y-%m-%dT%H:%M:%fZ'))"

_FIRST_FORMAT = [
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE labels (code TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE items (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        texts TEXT NOT NULL,  -- JSON list, in the order of the fields in `meta`
        options TEXT,  -- JSON list, for an item with options of its own
        text_hash INTEGER NOT NULL)""",
    """CREATE TRIGGER item_texts_never_change BEFORE UPDATE OF texts ON items
        BEGIN SELECT RAISE(ABORT, 'votes refer to this text'); END""",
    """CREATE TABLE annotators (
        key INTEGER PRIMARY KEY AUTOINCREMENT,  -- also the number in the pseudonym
        server TEXT NOT NULL,  -- the marker of a campaign, or 'file' and perhaps a name
        id TEXT NOT NULL,
        UNIQUE (server, id))""",
    f"""CREATE TABLE rounds (
        number INTEGER PRIMARY KEY,
        settings TEXT NOT NULL,
        started_at TEXT NOT NULL DEFAULT {NOW_EXPRESSION})""",
    """CREATE TABLE selections (
        item INTEGER PRIMARY KEY REFERENCES items,
        round INTEGER REFERENCES rounds,  -- null for an imported item that is held out
        split TEXT NOT NULL CHECK (split IN ('train', 'holdout')),
        wanted INTEGER NOT NULL)  -- votes asked for""",
    """CREATE TABLE campaigns (
        marker TEXT PRIMARY KEY,  -- written into the Label Studio project, to know it again
        url TEXT,
        project_id INTEGER,
        page_hash TEXT)""",
    """CREATE TABLE tasks (
        campaign TEXT NOT NULL REFERENCES campaigns,
        item INTEGER NOT NULL REFERENCES items,
        task_id INTEGER NOT NULL,
        deleted INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (campaign, item))""",
    f"""CREATE TABLE ledger (
        sequence INTEGER PRIMARY KEY,
        server TEXT NOT NULL,
        reference TEXT NOT NULL,  -- the annotation on that server
        item INTEGER NOT NULL REFERENCES items,
        annotator INTEGER NOT NULL REFERENCES annotators,
        kind TEXT NOT NULL,  -- vote, skip, invalid, overwritten or deleted
        label TEXT REFERENCES labels,
        explanation TEXT NOT NULL,
        explanation_source TEXT NOT NULL,
        raw TEXT,  -- JSON, as it arrived
        recorded_at TEXT NOT NULL DEFAULT {NOW_EXPRESSION})""",
    "CREATE INDEX ledger_by_item ON ledger (item, annotator, kind)",
    "CREATE INDEX ledger_deletions ON ledger (server, reference) WHERE kind = 'deleted'",
    """CREATE VIEW votes AS  -- each person's latest own vote on each item; one that was deleted counts last
        SELECT item, annotator, reference, label, explanation, explanation_source FROM (
            SELECT *, row_number() OVER (
                PARTITION BY item, annotator
                ORDER BY (
                    SELECT min(sequence) FROM ledger
                    WHERE kind = 'deleted' AND server = vote.server AND reference = vote.reference
                        AND sequence > vote.sequence
                ) DESC NULLS FIRST, sequence DESC
            ) AS place
            FROM ledger AS vote WHERE kind = 'vote')
        WHERE place = 1""",
    f"""CREATE TABLE replies (  -- every explanation written, and every reply that was paid for
        key TEXT PRIMARY KEY,
        role TEXT NOT NULL,
        model TEXT NOT NULL,
        request TEXT NOT NULL,
        reply TEXT NOT NULL,
        tokens_in INTEGER NOT NULL,
        tokens_out INTEGER NOT NULL,
        cost REAL,
        recorded_at TEXT NOT NULL DEFAULT {NOW_EXPRESSION})""",
    """CREATE TABLE estimates (  -- the result of the latest update
        item INTEGER PRIMARY KEY REFERENCES items,
        mjd TEXT,
        interval TEXT,
        explanations TEXT NOT NULL)""",
    f"""CREATE TABLE updates (
        number INTEGER PRIMARY KEY,
        inputs TEXT NOT NULL,  -- digest of the votes and settings that it used
        summary TEXT NOT NULL,
        predictor BLOB,  -- safetensors; the latest update alone keeps it
        finished_at TEXT NOT NULL DEFAULT {NOW_EXPRESSION})""",
    "CREATE TABLE exports (digest TEXT PRIMARY KEY)",  # of each file written: only these may be replaced
]

_CHANGING_CAMPAIGNS = [
    "ALTER TABLE labels ADD offered INTEGER NOT NULL DEFAULT 0",
    "UPDATE labels SET offered = name IN (SELECT value FROM rounds, json_each(settings, '$.task.labels'))",
    """CREATE TABLE copies (  -- items whose text an earlier item has
        item INTEGER PRIMARY KEY REFERENCES items,
        original INTEGER NOT NULL REFERENCES items)""",
    """INSERT INTO copies SELECT * FROM (SELECT key, min(key) OVER (PARTITION BY text_hash) AS original FROM items)
        WHERE key != original""",
    "INSERT INTO meta VALUES ('items', lower(hex(randomblob(8))))",  # changes whenever items are added
    f"""CREATE TABLE withdrawals (
        item INTEGER PRIMARY KEY REFERENCES items,
        recorded_at TEXT NOT NULL DEFAULT {NOW_EXPRESSION})""",
    """CREATE TABLE amendments (  -- later changes to the number of votes that a selection wants
        sequence INTEGER PRIMARY KEY,
        item INTEGER NOT NULL REFERENCES selections,
        round INTEGER REFERENCES rounds,  -- the round that asked for one more; null where fewer are wanted
        wanted INTEGER NOT NULL)""",
    "ALTER TABLE campaigns ADD purpose TEXT NOT NULL DEFAULT 'votes'",  # votes, review, or left after a move
    "ALTER TABLE campaigns ADD unconfirmed_at REAL",  # when a request that creates something went out unanswered
    "ALTER TABLE annotators ADD email TEXT",  # a digest of it, once the person is erased
    "CREATE INDEX annotators_by_email ON annotators (email)",
    "ALTER TABLE annotators ADD excluded INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE annotators ADD erased INTEGER NOT NULL DEFAULT 0",
    """CREATE TABLE accounts (  -- a person may have one on each server that the campaign has been on
        server TEXT NOT NULL,
        id TEXT NOT NULL,  -- a digest of it, once the person is erased
        annotator INTEGER NOT NULL REFERENCES annotators,
        PRIMARY KEY (server, id))""",
    "INSERT INTO accounts SELECT server, id, key FROM annotators",
    """CREATE TABLE reviews (  -- generated explanations that people were asked about
        key INTEGER PRIMARY KEY,
        item INTEGER NOT NULL REFERENCES items,
        label TEXT NOT NULL REFERENCES labels,
        text TEXT NOT NULL,
        faithful INTEGER,  -- null until it is answered
        supports TEXT,  -- a label's code, or '' for none
        UNIQUE (item, label, text))""",
    "DROP VIEW votes",
    """CREATE VIEW votes AS  -- each person's latest own vote on each item, on the first server that has one
        SELECT item, annotator, server, reference, label, explanation, explanation_source FROM (
            SELECT *, row_number() OVER (
                PARTITION BY item, annotator ORDER BY first_there, deletion DESC NULLS FIRST, sequence DESC
            ) AS place
            FROM (
                SELECT item, annotator, server, reference, label, explanation, explanation_source, sequence,
                    min(sequence) OVER (PARTITION BY item, annotator, server) AS first_there,
                    (SELECT min(sequence) FROM ledger
                     WHERE kind = 'deleted' AND server = vote.server AND reference = vote.reference
                        AND sequence > vote.sequence) AS deletion
                FROM ledger AS vote WHERE kind = 'vote'))
        WHERE place = 1""",
    "ALTER TABLE estimates ADD prediction TEXT",  # of held-out items
    "ALTER TABLE estimates ADD next_vote_gain REAL",
    "UPDATE updates SET inputs = ''",  # so that the next update fills those in
]

_TEAMS_AND_QUESTIONS = [
    "UPDATE updates SET inputs = ''",  # so that the next update uses who voted
    """CREATE TABLE attributes (
        annotator INTEGER NOT NULL REFERENCES annotators,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (annotator, name))""",
    "CREATE TABLE offers (key INTEGER PRIMARY KEY, labels TEXT NOT NULL)",  # JSON list of the codes on offer together
    "ALTER TABLE ledger ADD offer INTEGER REFERENCES offers",
    # A label that was offered is never dropped, so an earlier offer is the first N labels, whatever their names now.
    """INSERT INTO offers SELECT count(*), json_group_array(older.code)
        FROM labels AS newest JOIN labels AS older ON older.rowid <= newest.rowid GROUP BY newest.rowid""",
    # A board showed the labels of the round before, and any that had been chosen by then. A file had at most
    # those of the round after.
    """WITH ranks AS (SELECT code AS label, row_number() OVER (ORDER BY rowid) AS rank FROM labels),
        sizes AS (SELECT started_at, json_array_length(settings, '$.task.labels') AS size FROM rounds),
        earlier AS (
            SELECT sequence,
                iif(server IN (SELECT marker FROM campaigns),
                    (SELECT max(size) FROM sizes WHERE started_at < recorded_at),
                    (SELECT min(size) FROM sizes WHERE started_at >= recorded_at)) AS size,
                max(coalesce(rank, 0)) OVER (ORDER BY substr(recorded_at, 1, 16)) AS chosen,
                (SELECT count(*) FROM labels) AS total
            FROM ledger LEFT JOIN ranks USING (label))
        UPDATE ledger SET offer = min(max(coalesce(size, total), chosen), total)
        FROM earlier WHERE earlier.sequence = ledger.sequence""",
    "ALTER TABLE replies ADD number INTEGER NOT NULL DEFAULT 1",  # more where a row has the cost of erased replies
    "CREATE TABLE export_targets (path BLOB PRIMARY KEY)",  # where a killed export may have left a draft
    """UPDATE ledger AS vote SET kind = 'retracted' WHERE kind = 'vote' AND EXISTS (
        SELECT 1 FROM ledger WHERE item = vote.item AND annotator = vote.annotator AND kind = 'skip'
            AND server = vote.server AND reference = vote.reference AND sequence > vote.sequence
            AND json_extract(raw, '$.updated_by') IS json_extract(raw, '$.completed_by'))""",
    "ALTER TABLE campaigns ADD board TEXT NOT NULL DEFAULT 'studio'",
    "ALTER TABLE campaigns ADD link TEXT",
    "UPDATE campaigns SET link = url || '/projects/' || project_id || '/data?labeling=1'",
    "ALTER TABLE campaigns ADD has_gate INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE amendments ADD replaces INTEGER REFERENCES annotators",  # whose excluded vote it makes up for
    """CREATE TABLE draws (
        round INTEGER PRIMARY KEY REFERENCES rounds,
        chance REAL NOT NULL,  -- that each text in the pool had of being drawn
        by_selector INTEGER NOT NULL,  -- whether the selector's items were drawn so, or the held-out ones alone
        last_item INTEGER NOT NULL,
        recorded INTEGER NOT NULL)""",
    """INSERT INTO draws
        SELECT number, min(1.0, 1.0 * drawn / max(1, texts - earlier)), by_selector, last_item, 0 FROM (
            SELECT number, by_selector,
                (SELECT count(*) FROM selections WHERE round = number AND (by_selector OR split = 'holdout')) AS drawn,
                (SELECT count(*) FROM selections WHERE round < number) AS earlier,
                (SELECT count(*) FROM items) - (SELECT count(*) FROM copies) AS texts,
                (SELECT coalesce(max(key), 0) FROM items) AS last_item
            FROM (SELECT number, coalesce(json_extract(settings, '$.selector.kind'), '')
                IN ('explanation', 'content', 'random') AS by_selector FROM rounds))""",
    # An added export may have described its users. Each address goes to its person, where `erase` finds it.
    """UPDATE annotators SET email = found.address FROM (
            SELECT min(annotator) AS annotator, lower(json_extract(raw, '$.completed_by.email')) AS address
            FROM ledger WHERE server LIKE 'file%' AND raw IS NOT NULL GROUP BY address) AS found
        WHERE key = found.annotator AND email IS NULL AND NOT erased
            AND address NOT IN (SELECT email FROM annotators WHERE email IS NOT NULL)""",
    """UPDATE ledger SET raw = json_remove(raw, '$.completed_by', '$.updated_by', '$.last_created_by', '$.reviews')
        WHERE server LIKE 'file%' AND instr(raw, '"email"')""",
    # Two questions may have labels of the same name, so that table is made anew. '' is the question in [task].
    "PRAGMA defer_foreign_keys = ON",
    "CREATE TEMP TABLE old_labels AS SELECT * FROM labels ORDER BY rowid",
    "DROP TABLE labels",
    """CREATE TABLE labels (
        code TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        offered INTEGER NOT NULL DEFAULT 0,
        question TEXT NOT NULL DEFAULT '',
        UNIQUE (question, name))""",
    "INSERT INTO labels SELECT *, '' FROM old_labels ORDER BY rowid",
    "DROP TABLE old_labels",
    "ALTER TABLE ledger ADD ticks TEXT",  # in place of `label`, where several labels were chosen or none
    "ALTER TABLE ledger ADD further TEXT",  # JSON: by question, the answer, its explanation and that one's source
    "ALTER TABLE ledger ADD swapped INTEGER NOT NULL DEFAULT 0",  # the texts of a pair were shown in the other order
    "DROP VIEW votes",
    """CREATE VIEW votes AS  -- each person's latest own vote on each item, on the first server that has one
        SELECT item, annotator, server, reference, label, explanation, explanation_source, further, swapped FROM (
            SELECT *, row_number() OVER (
                PARTITION BY item, annotator  -- a vote on further questions alone gives way to one on the whole page
                ORDER BY label IS NULL, first_there, deletion DESC NULLS FIRST, sequence DESC
            ) AS place
            FROM (
                SELECT item, annotator, server, reference, coalesce(label, ticks) AS label, explanation,
                    explanation_source, further, swapped, sequence,
                    min(sequence) OVER (PARTITION BY item, annotator, server) AS first_there,
                    (SELECT min(sequence) FROM ledger
                     WHERE kind = 'deleted' AND server = vote.server AND reference = vote.reference
                        AND sequence > vote.sequence) AS deletion
                FROM ledger AS vote WHERE kind = 'vote'))
        WHERE place = 1""",
    "ALTER TABLE updates ADD question TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE estimates RENAME TO old_estimates",
    """CREATE TABLE estimates (  -- the result of the latest update
        question TEXT NOT NULL,
        item INTEGER NOT NULL REFERENCES items,
        mjd TEXT,
        interval TEXT,
        explanations TEXT NOT NULL,
        prediction TEXT,  -- of a held-out item
        next_vote_gain REAL,
        mean TEXT,  -- of a rating, with its interval
        PRIMARY KEY (question, item))""",
    "INSERT INTO estimates SELECT '', *, NULL FROM old_estimates",
    "DROP TABLE old_estimates",
    """CREATE TABLE invites (  -- personal links
        name TEXT PRIMARY KEY,  -- as in annotators.email
        votes INTEGER,
        guest INTEGER NOT NULL,
        revoked INTEGER NOT NULL,
        key TEXT NOT NULL)""",
    """CREATE TABLE participants (  -- of a paid study
        annotator INTEGER PRIMARY KEY REFERENCES annotators,
        guest INTEGER NOT NULL,
        finished INTEGER NOT NULL,
        id TEXT NOT NULL,
        minutes REAL NOT NULL,
        checks_passed INTEGER NOT NULL,
        checks_failed INTEGER NOT NULL)""",
    "ALTER TABLE items ADD group_name TEXT",
    """CREATE TABLE clusters (  -- items that are linked to another text, by their group or as its mirror
        item INTEGER PRIMARY KEY REFERENCES items,
        cluster INTEGER NOT NULL)""",
    """CREATE TABLE mirrors (  -- the first items with the two orders of a pair, where votes on one serve for both
        item INTEGER PRIMARY KEY REFERENCES items,
        twin INTEGER NOT NULL REFERENCES items)""",
    "ALTER TABLE draws ADD held_out_chance REAL",  # in the clusters that were set aside; `chance` is then for the rest
    """CREATE TABLE score_sets (  -- from `add-scores`
        key INTEGER PRIMARY KEY,
        question TEXT NOT NULL,
        name TEXT NOT NULL,
        labels TEXT NOT NULL,  -- JSON list of codes
        are_logits INTEGER NOT NULL,
        digest TEXT NOT NULL,
        UNIQUE (question, name))""",
    """CREATE TABLE scores (
        score_set INTEGER NOT NULL REFERENCES score_sets ON DELETE CASCADE,
        item INTEGER NOT NULL REFERENCES items,
        scores TEXT NOT NULL,  -- JSON list, in the order of the set's labels
        PRIMARY KEY (score_set, item)) WITHOUT ROWID""",
]

_VOTE_ALLOCATION = [
    "ALTER TABLE selections ADD fixed_sample INTEGER NOT NULL DEFAULT 0",
    # For an imported item that is sent for more votes: the last ledger row before that. Its `round` stays null.
    "ALTER TABLE selections ADD imported_until INTEGER NOT NULL DEFAULT 0",
    # Whether vote number `wanted` was requested because of the item's earlier votes.
    "ALTER TABLE amendments ADD adaptive INTEGER NOT NULL DEFAULT 0",
    "UPDATE amendments SET adaptive = 1 WHERE round IN (SELECT round FROM draws)",
    "ALTER TABLE estimates ADD vote_count INTEGER NOT NULL DEFAULT 0",  # the votes that `next_vote_gain` follows
]

_STUDY_SUBMISSIONS = [
    "ALTER TABLE participants RENAME TO old_participants",
    """CREATE TABLE participants (  -- of a paid study: a row for each submission
        annotator INTEGER NOT NULL REFERENCES annotators,
        guest INTEGER NOT NULL,
        finished INTEGER NOT NULL,
        id TEXT NOT NULL,
        minutes REAL NOT NULL,
        checks_passed INTEGER NOT NULL,
        checks_failed INTEGER NOT NULL,
        number INTEGER NOT NULL DEFAULT 0,  -- of the person's submissions, from 0
        study_id TEXT NOT NULL DEFAULT '',  -- this and the next two are the platform's
        session_id TEXT NOT NULL DEFAULT '',
        status TEXT NOT NULL DEFAULT '',
        server TEXT NOT NULL DEFAULT '',
        submission_id INTEGER,  -- on that server
        votes INTEGER,  -- null if it was last pulled before format 4
        skips INTEGER,
        active INTEGER NOT NULL DEFAULT 0,
        withdrawn INTEGER NOT NULL DEFAULT 0,
        caused_exclusion INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (annotator, number))""",
    """INSERT INTO participants (annotator, guest, finished, id, minutes, checks_passed, checks_failed)
        SELECT * FROM old_participants""",
    "DROP TABLE old_participants",
]

_MODEL_COMPARISONS = [
    """CREATE TABLE model_comparisons (  -- the latest result of `compare-models`, for the report
        question TEXT PRIMARY KEY,
        inputs TEXT NOT NULL,  -- as in updates
        comparison TEXT NOT NULL)""",
]

_GUIDELINE_VERSIONS = [
    """CREATE TABLE reannotations (  -- an item's passes after the first
        item INTEGER NOT NULL REFERENCES selections,
        annotation_pass INTEGER NOT NULL,
        round INTEGER NOT NULL REFERENCES rounds,
        campaign TEXT,  -- with `task_id`: the task of the previous pass, which accepts no more answers
        task_id INTEGER,
        PRIMARY KEY (item, annotation_pass))""",
    "ALTER TABLE ledger ADD annotation_pass INTEGER NOT NULL DEFAULT 1",
    "DROP VIEW votes",
    # Window functions are slow, so only the rows of an annotator with several votes on one item are ranked.
    """CREATE VIEW votes AS  -- each person's latest own vote in each pass of an item, on the first server that has one
        SELECT item, annotator, annotation_pass, server, reference, coalesce(label, ticks) AS label, explanation,
            explanation_source, further, swapped
        FROM ledger WHERE kind = 'vote' AND sequence NOT IN (SELECT sequence FROM (
            SELECT sequence, row_number() OVER (
                PARTITION BY item, annotator, annotation_pass
                -- A vote on further questions alone gives way to one on the whole page.
                ORDER BY label IS NULL, first_there, deletion DESC NULLS FIRST, sequence DESC
            ) AS place
            FROM (
                SELECT item, annotator, annotation_pass, coalesce(label, ticks) AS label, sequence,
                    min(sequence) OVER (PARTITION BY item, annotator, annotation_pass, server) AS first_there,
                    (SELECT min(sequence) FROM ledger
                     WHERE kind = 'deleted' AND server = vote.server AND reference = vote.reference
                        AND sequence > vote.sequence) AS deletion
                FROM ledger AS vote WHERE kind = 'vote' AND (item, annotator) IN (
                    SELECT item, annotator FROM ledger WHERE kind = 'vote' GROUP BY 1, 2 HAVING count(*) > 1)))
            WHERE place > 1)""",
]

FORMATS = {
    "m001_first_format": _FIRST_FORMAT,
    "m002_changing_campaigns": _CHANGING_CAMPAIGNS,
    "m003_teams_and_questions": _TEAMS_AND_QUESTIONS,
    "m004_allocation_and_guidelines": _VOTE_ALLOCATION + _STUDY_SUBMISSIONS + _MODEL_COMPARISONS + _GUIDELINE_VERSIONS,
}


def _build_migration(statements: list[str]) -> Callable[[Database], None]:
    def apply_statements(db: Database) -> None:
        for statement in statements:
            db.execute(statement)

    return apply_statements


for _name, _statements in FORMATS.items():
    migrations(name=_name)(_build_migration(_statements))
