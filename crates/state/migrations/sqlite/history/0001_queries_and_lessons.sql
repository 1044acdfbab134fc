-- Each record and list of samples is JSON, described in docs/storage.md.

CREATE TABLE history_queries (
    id TEXT NOT NULL PRIMARY KEY,
    ended_micros INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    record TEXT NOT NULL,
    profile TEXT NOT NULL
) STRICT;

CREATE INDEX history_queries_by_age ON history_queries (ended_micros, size_bytes);

CREATE TABLE history_lessons (
    signature INTEGER NOT NULL PRIMARY KEY,
    learned_micros INTEGER NOT NULL,
    samples TEXT NOT NULL
) STRICT;

CREATE INDEX history_lessons_by_age ON history_lessons (learned_micros);
