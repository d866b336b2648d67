-- The case that planted.py plants faults in.
CREATE DATABASE planted;
USE planted;
CREATE TABLE pairs (
    id INT PRIMARY KEY, big BIGINT UNSIGNED, f FLOAT, d DOUBLE, n DECIMAL(12, 6), bits BIT(9), y YEAR,
    s VARCHAR(9) COLLATE utf8mb4_general_ci, padded VARCHAR(9), b BLOB, day DATE, wall DATETIME(6),
    instant TIMESTAMP(6) NULL, span TIME(6), e ENUM('a', 'b'), m SET('a', 'b'), j JSON,
    twice INT AS (id * 2) STORED
);
INSERT INTO pairs VALUES
    (1, 9007199254740992, 1, 0, 1, 256, 2020, 'a', 'a', '', '2020-01-01', '2020-01-01', '2020-01-01',
        '00:00:00.5', 'a', 'a', '[1]', DEFAULT),
    (2, 9007199254740993, 1.0000001, 5e-324, 1.000001, 257, 2021, 'A', 'a ', x'00', '2020-01-02',
        '2020-01-01 00:00:00.000001', '2020-01-01 00:00:00.000001', '-00:00:00.5', 'b', 'a,b', '[1.0]', DEFAULT);

CREATE TABLE counter (id INT PRIMARY KEY, n INT);
INSERT INTO counter VALUES (1, 0);
UPDATE counter SET n = 1;
UPDATE counter SET n = 2;
ALTER TABLE counter ADD INDEX (n);
