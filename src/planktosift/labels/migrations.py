"""The migrations of the answer log, each from the previous format. docs/databases.md describes the current schema."""


def _build_append_only_triggers(*tables: str) -> str:
    return ";".join(
        f"CREATE TRIGGER IF NOT EXISTS no_{operation}_in_{table} BEFORE {operation} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
        for table in tables
        for operation in ("update", "delete")
    )


_SCHEMA_V1 = """
    CREATE TABLE IF NOT EXISTS objects (
        digest TEXT PRIMARY KEY, source TEXT, id TEXT, sample TEXT, reason TEXT, predicted TEXT, width, height, png);
    CREATE TABLE IF NOT EXISTS actions (
        number INTEGER PRIMARY KEY, action TEXT UNIQUE, time TEXT, who TEXT, undoes TEXT);
    CREATE TABLE IF NOT EXISTS answers (
        action TEXT, digest TEXT, label TEXT, junk, PRIMARY KEY (action, digest)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS answers_by_digest ON answers (digest);
    CREATE INDEX IF NOT EXISTS actions_by_undone ON actions (undoes);
    CREATE VIEW IF NOT EXISTS standing AS SELECT * FROM answers JOIN actions AS done USING (action)
        WHERE NOT EXISTS (SELECT 1 FROM actions WHERE undoes = done.action);
""" + _build_append_only_triggers("objects", "actions", "answers")

# `origin` is empty in the actions of format 1. `current` holds each image's latest label that was not undone.
_UPGRADE_TO_V2 = """
    ALTER TABLE actions ADD COLUMN origin TEXT DEFAULT '';
    ALTER TABLE actions ADD COLUMN note TEXT DEFAULT '';
    CREATE TABLE sign_offs (action TEXT PRIMARY KEY, source TEXT, sample TEXT, label TEXT);
    CREATE INDEX answers_by_label ON answers (label);
    CREATE VIEW current AS SELECT * FROM standing AS this WHERE label IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM standing AS later WHERE later.digest = this.digest AND later.label IS NOT NULL
        AND (later.time, later.number) > (this.time, this.number));
""" + _build_append_only_triggers("sign_offs")

MIGRATIONS = (_SCHEMA_V1, _UPGRADE_TO_V2)
