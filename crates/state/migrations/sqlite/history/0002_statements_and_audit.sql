-- A short row for each statement, kept for longer than its record and profile in history_queries.
-- Lists are separated by spaces, and have one at each end.
CREATE TABLE history_statements (
    id TEXT NOT NULL PRIMARY KEY,
    started_micros BIGINT NOT NULL,
    elapsed_micros BIGINT NOT NULL,
    queued_micros BIGINT NOT NULL DEFAULT 0,
    cpu_micros BIGINT NOT NULL,
    peak_bytes BIGINT NOT NULL,
    estimated_bytes BIGINT NOT NULL,
    spilled_bytes BIGINT NOT NULL DEFAULT 0,
    read_bytes BIGINT NOT NULL DEFAULT 0,
    row_count BIGINT NOT NULL DEFAULT 0,
    retries BIGINT NOT NULL DEFAULT 0,
    shape BIGINT NOT NULL DEFAULT 0,
    user_name TEXT NOT NULL,
    pool TEXT NOT NULL,
    state TEXT NOT NULL,
    kind TEXT NOT NULL DEFAULT '',
    database_name TEXT NOT NULL DEFAULT '',
    coordinator TEXT NOT NULL DEFAULT '',
    client TEXT NOT NULL DEFAULT '',
    table_names TEXT NOT NULL DEFAULT '',
    findings TEXT NOT NULL DEFAULT '',
    cause TEXT NOT NULL DEFAULT '',
    error TEXT NOT NULL DEFAULT '',
    statement TEXT NOT NULL
);

INSERT INTO history_statements (
    id, started_micros, elapsed_micros, cpu_micros, peak_bytes, estimated_bytes, user_name, pool,
    state, statement
)
SELECT
    id,
    ended_micros - json_extract(record, '$.elapsed_micros'),
    json_extract(record, '$.elapsed_micros'),
    json_extract(record, '$.cpu_micros'),
    json_extract(record, '$.peak_bytes'),
    coalesce(json_extract(record, '$.estimated_bytes'), 0),
    json_extract(record, '$.user'),
    coalesce(json_extract(record, '$.pool'), ''),
    replace(json_extract(record, '$.outcome'), 'out_of_memory', 'failed'),
    substr(
        profile,
        instr(profile, 'Sql Statement: ') + 15,
        max(0, min(4096, instr(profile, char(10) || '    Query Options (set by') - instr(profile, 'Sql Statement: ') - 15))
    )
FROM history_queries;

CREATE INDEX history_statements_by_time ON history_statements (started_micros);
CREATE INDEX history_statements_by_user ON history_statements (user_name, started_micros);
CREATE INDEX history_statements_by_pool ON history_statements (pool, started_micros);
CREATE INDEX history_statements_by_state ON history_statements (state, started_micros);
CREATE INDEX history_statements_by_shape ON history_statements (shape, started_micros);

-- Each row has its own end, so that a process with a shorter retention leaves others' rows alone.
CREATE TABLE history_audit (
    id TEXT NOT NULL PRIMARY KEY,
    started_micros BIGINT NOT NULL,
    expires_micros BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    proxy TEXT NOT NULL,
    client TEXT NOT NULL,
    protocol TEXT NOT NULL,
    action TEXT NOT NULL,
    outcome TEXT NOT NULL,
    privileges TEXT NOT NULL,
    table_names TEXT NOT NULL,
    reason TEXT NOT NULL,
    query_id TEXT NOT NULL,
    statement TEXT NOT NULL
);

CREATE INDEX history_audit_by_time ON history_audit (started_micros);
CREATE INDEX history_audit_by_end ON history_audit (expires_micros);
CREATE INDEX history_audit_by_user ON history_audit (user_name, started_micros);
CREATE INDEX history_audit_by_outcome ON history_audit (outcome, started_micros);
