-- Each record and list of samples is JSON, described in docs/storage.md.

CREATE TABLE history_queries (
    id TEXT NOT NULL PRIMARY KEY,
    ended_micros BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL,
    record TEXT NOT NULL,
    profile TEXT NOT NULL
);

CREATE INDEX history_queries_by_age ON history_queries (ended_micros, size_bytes);

CREATE TABLE history_lessons (
    signature BIGINT NOT NULL PRIMARY KEY,
    learned_micros BIGINT NOT NULL,
    samples TEXT NOT NULL
);

CREATE INDEX history_lessons_by_age ON history_lessons (learned_micros);
