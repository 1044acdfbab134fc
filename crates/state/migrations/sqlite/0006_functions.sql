-- The overloads of a name are one JSON array, so that they change together.
CREATE TABLE functions (
    database_name TEXT NOT NULL,
    name TEXT NOT NULL,
    overloads TEXT NOT NULL,
    PRIMARY KEY (database_name, name)
);
