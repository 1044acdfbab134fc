-- One row, which counts the changes to the three tables below.
CREATE TABLE access_version (
    version BIGINT NOT NULL
);

INSERT INTO access_version VALUES (0);

CREATE TABLE access_roles (
    name TEXT NOT NULL PRIMARY KEY
);

-- A kind is USER or GROUP, and in a grant also ROLE.
CREATE TABLE access_members (
    role TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (role, kind, name)
);

-- What does not apply to the object is empty. The server has none of the four.
CREATE TABLE access_grants (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    privilege TEXT NOT NULL,
    database_name TEXT NOT NULL,
    table_name TEXT NOT NULL,
    column_name TEXT NOT NULL,
    uri TEXT NOT NULL,
    grant_option BIGINT NOT NULL,
    created_micros BIGINT NOT NULL,
    PRIMARY KEY (kind, name, privilege, database_name, table_name, column_name, uri)
);

-- The tables and columns whose statistics are looked after. The table itself has an empty column.
CREATE TABLE statistics_uses (
    database_name TEXT NOT NULL,
    table_name TEXT NOT NULL,
    column_name TEXT NOT NULL,
    used_micros BIGINT NOT NULL,
    PRIMARY KEY (database_name, table_name, column_name)
);

-- Findings are JSON, described in docs/storage.md, and empty while there are none.
CREATE TABLE statistics_findings (
    table_name TEXT NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL,
    held_digest BIGINT,
    findings TEXT NOT NULL
);

CREATE TABLE statistics_partitions (
    table_name TEXT NOT NULL,
    name TEXT NOT NULL,
    statistics TEXT NOT NULL,
    PRIMARY KEY (table_name, name)
);
