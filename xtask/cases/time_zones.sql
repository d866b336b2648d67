-- A TIMESTAMP is an instant and a DATETIME is not, whichever zone the writer is in.
CREATE DATABASE zones;
USE zones;
CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP(6) NULL, dt DATETIME(6));

SET time_zone = '+14:00';
INSERT INTO t VALUES (1, '1970-01-01 14:00:01', '1970-01-01 14:00:01');
SET time_zone = '-09:30';
INSERT INTO t VALUES (2, '2038-01-18 17:44:07.999999', '2038-01-18 17:44:07.999999');

-- Both instants of an hour that occurs twice.
SET time_zone = 'America/New_York';
INSERT INTO t VALUES (3, '2021-11-07 01:30:00-04:00', '2021-11-07 01:30:00');
INSERT INTO t VALUES (4, '2021-11-07 01:30:00-05:00', '2021-11-07 01:30:00');
INSERT INTO t VALUES (5, NOW(6), NOW(6));

-- Existing rows get the source's clock, not the downstream's.
SET time_zone = 'UTC';
SET timestamp = 1700000000.123456;
ALTER TABLE t ADD added TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6);
ALTER TABLE t ADD added_wall DATETIME DEFAULT CURRENT_TIMESTAMP;
SET timestamp = DEFAULT;
ALTER TABLE t ADD touched TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP;
SET time_zone = 'Europe/Berlin';
SET timestamp = 1600000000;
UPDATE t SET dt = NULL WHERE id = 1;
-- A column that the source left alone must not be touched by the downstream either.
UPDATE t SET dt = '2000-01-01', touched = touched WHERE id IN (1, 2);

-- Nor if it is part of the key. The DDL keeps the insert and the update from being folded.
CREATE TABLE keyed (id INT, ts TIMESTAMP NOT NULL ON UPDATE CURRENT_TIMESTAMP, v INT, PRIMARY KEY (id, ts));
INSERT INTO keyed VALUES (1, '2020-01-01', 0);
ALTER TABLE keyed COMMENT 'written';
UPDATE keyed SET v = 1, ts = ts;
