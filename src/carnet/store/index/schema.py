"""The index's tables. The index is a cache, so a change needs a new `VERSION`, not a migration."""

VERSION = 7

_TABLES = """
-- One row for each file in a vault. `n` is its row number, and `stamp` its size and times when it
-- was indexed. `due` is the review date, `touched` the last write or confirmation, `marked` whether
-- its own fields call for a review, and `standing` its rank at a session's start, if it has one.
CREATE TABLE files (
    n INTEGER PRIMARY KEY, vault TEXT NOT NULL, path TEXT NOT NULL, folder TEXT NOT NULL,
    stamp TEXT NOT NULL, kind TEXT, problem TEXT, id TEXT,
    project TEXT, module TEXT, machine TEXT, type TEXT, key TEXT, status TEXT, state TEXT,
    date TEXT, fingerprint TEXT, origin TEXT, due TEXT, touched TEXT, marked INTEGER,
    standing INTEGER, author TEXT, tags TEXT, fields TEXT, body TEXT
);
CREATE UNIQUE INDEX files_by_path ON files (vault, path, stamp);
CREATE INDEX files_by_folder ON files (vault, folder);
CREATE INDEX files_by_id ON files (id);
CREATE INDEX files_by_fingerprint ON files (fingerprint);
CREATE INDEX files_by_type ON files (type, date, state, kind, project, machine);
-- A covering index for the dashboard's filters, so that counting their matches reads no text.
CREATE INDEX files_to_filter ON files (author, tags, id, kind, state, date, type, vault, folder);
CREATE INDEX files_by_date ON files (date);
CREATE INDEX files_by_due ON files (due);
CREATE INDEX files_by_touched ON files (touched);
CREATE INDEX files_put_away ON files (state, date) WHERE state != 'current';
CREATE INDEX files_marked ON files (date) WHERE marked;
CREATE INDEX files_standing ON files (standing, date, project, module, machine)
WHERE standing IS NOT NULL;
CREATE INDEX files_by_key ON files (key) WHERE key IS NOT NULL;
CREATE INDEX files_by_origin ON files (origin) WHERE origin IS NOT NULL;
CREATE INDEX files_by_kind ON files (kind) WHERE kind != 'memory';
CREATE INDEX files_with_problems ON files (problem) WHERE problem IS NOT NULL;

-- Each folder's count of current memories, kept by SQL triggers so that `browse` need not count.
CREATE TABLE folders (vault TEXT, folder TEXT, memories INTEGER, PRIMARY KEY (vault, folder));
CREATE TRIGGER memory_added AFTER INSERT ON files
WHEN new.kind = 'memory' AND new.state = 'current' BEGIN
    INSERT INTO folders VALUES (new.vault, new.folder, 1)
    ON CONFLICT DO UPDATE SET memories = memories + 1;
END;
CREATE TRIGGER memory_removed AFTER DELETE ON files
WHEN old.kind = 'memory' AND old.state = 'current' BEGIN
    UPDATE folders SET memories = memories - 1 WHERE vault = old.vault AND folder = old.folder;
END;

-- References from a file to a memory's id, or to a path if `relation` is 'path'.
CREATE TABLE links (
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    relation TEXT NOT NULL, target TEXT NOT NULL
);
CREATE INDEX links_by_file ON links (file);
CREATE INDEX links_by_target ON links (relation, target);

-- Delivery triggers: a key for each file, string, name, command or error of a memory.
CREATE TABLE triggers (
    key TEXT NOT NULL, file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    PRIMARY KEY (key, file)
) WITHOUT ROWID;
CREATE INDEX triggers_by_file ON triggers (file);

-- `superseded` is derived from the links, because a correction is written before the old file is
-- marked, and a crash can come between the two.
CREATE VIEW memories AS SELECT files.*, EXISTS (
    SELECT 1 FROM links CROSS JOIN files AS newer ON newer.n = links.file
    WHERE links.target = files.id AND links.relation = 'supersedes' AND newer.status != 'draft'
        AND newer.vault = files.vault
        AND newer.project IS files.project AND newer.module IS files.module
) AS superseded FROM files WHERE kind = 'memory';

-- A bucket is one combination of the columns that a search filters by. Sections and vectors store
-- its number, so that a search can filter them without a join.
CREATE TABLE buckets (
    n INTEGER PRIMARY KEY, vault TEXT, project TEXT, machine TEXT, type TEXT, state TEXT
);
CREATE INDEX buckets_by_project ON buckets (project);

-- The searchable parts of memories. `related` says whether the search for likely corrections is
-- done. Row numbers are never reused, because other processes cache vectors by them.
CREATE TABLE sections (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    bucket INTEGER NOT NULL, embedded INTEGER NOT NULL DEFAULT 0, related INTEGER NOT NULL,
    heading TEXT NOT NULL, context TEXT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX sections_by_file ON sections (file);
CREATE INDEX sections_to_embed ON sections (n) WHERE NOT embedded;
CREATE INDEX sections_to_relate ON sections (n, embedded) WHERE NOT related;
CREATE VIRTUAL TABLE words USING fts5 (terms, tokenize = ascii);
CREATE VIRTUAL TABLE vocabulary USING fts5vocab (words, row);

CREATE TABLE vectors (
    n INTEGER PRIMARY KEY AUTOINCREMENT,
    section INTEGER NOT NULL UNIQUE REFERENCES sections ON DELETE CASCADE,
    bucket INTEGER NOT NULL, vector BLOB NOT NULL
);

-- Embeddings of the descriptions of capabilities' actions. `waiting` holds a text not yet embedded.
CREATE TABLE action_vectors (digest BLOB PRIMARY KEY, waiting TEXT, vector BLOB);
CREATE INDEX actions_to_embed ON action_vectors (digest) WHERE waiting IS NOT NULL;

-- One row: the number of sections, and the embedding model that made the vectors.
CREATE TABLE totals (sections INTEGER NOT NULL, model TEXT NOT NULL);
INSERT INTO totals VALUES (0, '');
CREATE TRIGGER section_added AFTER INSERT ON sections BEGIN
    UPDATE totals SET sections = sections + 1;
END;
CREATE TRIGGER section_removed AFTER DELETE ON sections BEGIN
    UPDATE totals SET sections = sections - 1;
    DELETE FROM words WHERE rowid = old.n;
END;
"""


def schema(first_number: int) -> str:
    numbering = f"INSERT INTO sqlite_sequence VALUES ('sections', {first_number:d})"
    return f"BEGIN; {_TABLES} {numbering}; PRAGMA user_version = {VERSION}; COMMIT;"
