-- sink parameters: max-txn-row=16
-- A virtual column shifts the key's place in a stored row. Changes of one row must not race, however many writers run.
CREATE DATABASE shifted;
USE shifted;
CREATE TABLE t (a INT, g INT AS (a + 1) VIRTUAL, b INT, id INT PRIMARY KEY, pad VARBINARY(1024));
INSERT INTO t (a, b, id, pad)
WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
SELECT i, i, i, REPEAT('x', 1024) FROM n;
UPDATE t SET b = NULL WHERE id = 1000;
DELETE FROM t WHERE id = 1000;
DROP TABLE IF EXISTS nothing;

-- Rows that agree in every column but the key.
UPDATE t SET a = 0, b = 0;
DELETE FROM t WHERE id % 2 = 0;
