-- Changes whose order matters: keys that move, swap and are reused.
-- Each `DROP TABLE IF EXISTS nothing` makes the harness compare.
CREATE DATABASE `keys`;
USE `keys`;

CREATE TABLE t (id INT PRIMARY KEY, u INT, v VARCHAR(10), UNIQUE (u), UNIQUE (v));
INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b'), (3, 30, 'c'), (4, NULL, NULL), (5, NULL, NULL);
DROP TABLE IF EXISTS nothing;

-- Two rows swap a primary key, then a unique key, within a transaction.
BEGIN;
UPDATE t SET id = 0 WHERE id = 1;
UPDATE t SET id = 1 WHERE id = 2;
UPDATE t SET id = 2 WHERE id = 0;
COMMIT;
BEGIN;
UPDATE t SET u = NULL WHERE u = 10;
UPDATE t SET u = 10 WHERE u = 30;
UPDATE t SET u = 30 WHERE v = 'a';
-- Left open: the DROP commits it.
DROP TABLE IF EXISTS nothing;

-- Every key shifts onto its neighbour's.
UPDATE t SET id = id + 1 ORDER BY id DESC;
UPDATE t SET u = u - 10 ORDER BY u;
-- A unique value passes from row to row in separate transactions.
UPDATE t SET v = NULL WHERE v = 'a';
UPDATE t SET v = 'a' WHERE id = 5;
DELETE FROM t WHERE id = 5;
INSERT INTO t VALUES (7, 70, 'a');
DROP TABLE IF EXISTS nothing;

-- One statement displaces three rows.
REPLACE INTO t VALUES (2, 70, 'c');
INSERT INTO t VALUES (9, 70, 'z') ON DUPLICATE KEY UPDATE id = 9, v = 'y';
INSERT IGNORE INTO t VALUES (9, 1, 'ignored'), (10, 100, 'kept');

-- Work that cancels out, or is undone.
BEGIN;
INSERT INTO t VALUES (11, 110, 'gone');
DELETE FROM t WHERE id = 11;
DELETE FROM t WHERE id = 10;
INSERT INTO t VALUES (10, 100, 'kept');
SAVEPOINT here;
DELETE FROM t;
ROLLBACK TO here;
COMMIT;
BEGIN;
DELETE FROM t;
ROLLBACK;

-- Keys that are equal only under their collation or prefix.
CREATE TABLE collated (
    name VARCHAR(10) COLLATE utf8mb4_general_ci, n INT, note VARCHAR(20),
    PRIMARY KEY (name) /*T![clustered_index] CLUSTERED */, UNIQUE (note(3))
);
INSERT INTO collated VALUES ('a', 1, 'one-1'), ('e', 2, 'two-1');
DROP TABLE IF EXISTS nothing;
UPDATE collated SET name = 'A' WHERE name = 'a';
DELETE FROM collated WHERE name = 'e';
INSERT INTO collated VALUES ('É ', 3, 'six-1');
INSERT INTO collated VALUES ('z', 4, 'two-2');

-- Handles of every shape.
CREATE TABLE composite (
    a BIGINT UNSIGNED, b VARBINARY(9), c DECIMAL(6, 2), d DATETIME(3), n INT,
    PRIMARY KEY (d, c, b, a) /*T![clustered_index] CLUSTERED */
);
INSERT INTO composite VALUES
    (18446744073709551615, x'00', -1.5, '2020-01-01 00:00:00.5', 1),
    (0, '12345678', 0, '1000-01-01', 2);
CREATE TABLE unsigned_handle (id BIGINT UNSIGNED PRIMARY KEY, n INT);
INSERT INTO unsigned_handle VALUES (0, 1), (9223372036854775808, 2), (18446744073709551615, 3);
CREATE TABLE only_unique (u INT NOT NULL, n INT, UNIQUE (u));
INSERT INTO only_unique VALUES (1, 1), (2, 2);
CREATE TABLE derived (id INT PRIMARY KEY, n INT, twice INT AS (n * 2), UNIQUE (twice));
INSERT INTO derived (id, n) VALUES (1, 1), (2, 2);
CREATE TABLE counted (id INT AUTO_INCREMENT PRIMARY KEY, n INT);
INSERT INTO counted (n) VALUES (1), (2);
UPDATE counted SET id = 0 WHERE n = 1;
DROP TABLE IF EXISTS nothing;
UPDATE composite SET c = c + 1, n = n + 1;
DELETE FROM unsigned_handle WHERE n = 3;
UPDATE only_unique SET u = u + 1 ORDER BY u DESC;
UPDATE derived SET n = n + 1 ORDER BY n DESC;

-- A transaction of many batches, in which every unique value moves to another row.
CREATE TABLE many (id INT PRIMARY KEY, u INT NOT NULL, UNIQUE (u));
SET cte_max_recursion_depth = 3000;
INSERT INTO many
WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 3000) SELECT i, i FROM n;
DROP TABLE IF EXISTS nothing;
BEGIN;
UPDATE many SET u = -u;
UPDATE many SET u = 3001 + u;
DELETE FROM many WHERE id % 7 = 0;
COMMIT;
