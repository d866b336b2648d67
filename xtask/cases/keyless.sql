-- Tables without a key, whose rows are found by all their columns.
CREATE DATABASE keyless;
USE keyless;

-- Equal rows, and rows equal only under their collation, with no key to tell them apart.
CREATE TABLE keyless (a INT, b VARCHAR(5) COLLATE utf8mb4_general_ci);
INSERT INTO keyless VALUES (1, 'x'), (1, 'x'), (1, 'x'), (NULL, NULL), (NULL, NULL);
INSERT INTO keyless VALUES (2, 'y'), (2, 'Y'), (2, 'y ');
DROP TABLE IF EXISTS nothing;
DELETE FROM keyless WHERE a = 1 LIMIT 1;
UPDATE keyless SET a = 3 WHERE a = 1 LIMIT 1;
UPDATE keyless SET b = 'z' WHERE a IS NULL LIMIT 1;
DELETE FROM keyless WHERE BINARY b = 'Y';
UPDATE keyless SET a = 4 WHERE BINARY b = 'y ';

-- The image of an old row has the default that a column was added with, or it would match nothing.
ALTER TABLE keyless ADD c DATETIME DEFAULT '2021-02-03 04:05:06';
ALTER TABLE keyless ALTER c SET DEFAULT '2030-01-01';
DELETE FROM keyless WHERE a = 3;
UPDATE keyless SET a = 5 WHERE a = 4;

-- A table gains a key, and loses it.
CREATE TABLE keyed (id INT NOT NULL, n INT) DEFAULT CHARSET = utf8mb3;
INSERT INTO keyed VALUES (1, 1), (2, 2);
ALTER TABLE keyed ADD PRIMARY KEY (id);
UPDATE keyed SET n = 3 WHERE id = 1;
ALTER TABLE keyed DROP PRIMARY KEY;
INSERT INTO keyed VALUES (1, 3);
ALTER TABLE keyed CONVERT TO CHARACTER SET utf8mb4;
DELETE FROM keyed WHERE id = 2;

CREATE TABLE `表 ``一``` (`键` VARCHAR(5), `TTL` INT, `placement` INT, `clustered` INT);
INSERT INTO `表 ``一``` VALUES ('值', 1, 2, 3), ('值', 1, 2, 3);
DROP TABLE IF EXISTS nothing;
DELETE FROM `表 ``一``` LIMIT 1;

CREATE TABLE hashed (id INT, n INT) PARTITION BY HASH (id) PARTITIONS 3;
INSERT INTO hashed VALUES (1, 1), (2, 2), (3, 3), (4, 4), (4, 4), (NULL, 5);
ALTER TABLE hashed ADD PARTITION PARTITIONS 2;
UPDATE hashed SET id = id + 1;
ALTER TABLE hashed COALESCE PARTITION 3;
DELETE FROM hashed WHERE n = 4 LIMIT 1;
TRUNCATE TABLE hashed;
INSERT INTO hashed VALUES (7, 7), (8, 8);
