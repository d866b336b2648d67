-- Partitions that come, go and change places, with rows moving between them.
CREATE DATABASE parts;
CREATE DATABASE elsewhere;
USE parts;

CREATE TABLE ranged (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id) (
    PARTITION p0 VALUES LESS THAN (10),
    PARTITION p1 VALUES LESS THAN (20),
    PARTITION p2 VALUES LESS THAN (30)
);
INSERT INTO ranged VALUES (1, 1), (2, 2), (11, 11), (12, 12), (21, 21);
UPDATE ranged SET id = 22 WHERE id = 2;
ALTER TABLE ranged ADD PARTITION (PARTITION p3 VALUES LESS THAN (40));
INSERT INTO ranged VALUES (31, 31);
ALTER TABLE ranged TRUNCATE PARTITION p1;
INSERT INTO ranged VALUES (11, 111);
ALTER TABLE ranged DROP PARTITION p0;
INSERT INTO ranged VALUES (1, 101);
ALTER TABLE ranged REORGANIZE PARTITION p1, p2 INTO (
    PARTITION q0 VALUES LESS THAN (5),
    PARTITION q1 VALUES LESS THAN (22),
    PARTITION q2 VALUES LESS THAN (30)
);
UPDATE ranged SET n = n + 1;

-- Both sides are written right before and right after each exchange.
CREATE TABLE elsewhere.plain (id INT PRIMARY KEY, n INT);
INSERT INTO elsewhere.plain VALUES (32, 0), (33, 0);
ALTER TABLE ranged EXCHANGE PARTITION p3 WITH TABLE elsewhere.plain;
UPDATE ranged SET n = 1 WHERE id = 32;
UPDATE elsewhere.plain SET n = 2 WHERE id = 31;
INSERT INTO elsewhere.plain VALUES (34, 3);
DROP TABLE IF EXISTS nothing;
ALTER TABLE ranged EXCHANGE PARTITION p3 WITH TABLE elsewhere.plain;
DELETE FROM ranged WHERE id = 34;
DELETE FROM elsewhere.plain WHERE id = 33;
ALTER TABLE ranged ADD COLUMN added INT DEFAULT 5;
UPDATE ranged SET n = -n;

CREATE TABLE hashed (id INT PRIMARY KEY, n INT) PARTITION BY HASH (id) PARTITIONS 3;
INSERT INTO hashed VALUES (1, 1), (2, 2), (3, 3), (4, 4);
ALTER TABLE hashed ADD PARTITION PARTITIONS 2;
UPDATE hashed SET id = id + 1 ORDER BY id DESC;
ALTER TABLE hashed COALESCE PARTITION 3;
TRUNCATE TABLE hashed;
INSERT INTO hashed VALUES (7, 7), (8, 8);

CREATE TABLE listed (region CHAR(2), id INT, PRIMARY KEY (region, id))
PARTITION BY LIST COLUMNS (region) (
    PARTITION west VALUES IN ('eu', 'us'), PARTITION east VALUES IN ('cn')
);
INSERT INTO listed VALUES ('eu', 1), ('us', 2), ('cn', 3);
UPDATE listed SET region = IF(region = 'cn', 'eu', 'cn');
RENAME TABLE listed TO elsewhere.listed;
INSERT INTO elsewhere.listed VALUES ('us', 4);

-- A table is partitioned, repartitioned and made plain again.
CREATE TABLE changing (id INT PRIMARY KEY, n INT);
INSERT INTO changing VALUES (1, 1), (2, 2), (3, 3);
ALTER TABLE changing PARTITION BY HASH (id) PARTITIONS 2;
UPDATE changing SET n = n + 10;
ALTER TABLE changing PARTITION BY KEY (id) PARTITIONS 3;
DELETE FROM changing WHERE id = 2;
ALTER TABLE changing REMOVE PARTITIONING;
INSERT INTO changing VALUES (4, 4);

DROP TABLE ranged;
DROP DATABASE elsewhere;
INSERT INTO hashed VALUES (9, 9);
