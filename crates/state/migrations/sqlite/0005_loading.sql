-- A value that changes together with a table's rows, such as how far a load job has read.
CREATE TABLE write_marks (
    name TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);

-- The id is never used again, and names the job's mark. The definition and the status are JSON.
CREATE TABLE load_jobs (
    name TEXT NOT NULL PRIMARY KEY,
    id TEXT NOT NULL,
    definition TEXT NOT NULL,
    is_paused BIGINT NOT NULL,
    status TEXT NOT NULL
);
