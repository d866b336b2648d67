-- sink parameters: safe-mode=true
-- A key is vacated and taken in one transaction. Replaced row by row, the second delete would undo the first write.
CREATE DATABASE shift;
USE shift;
CREATE TABLE t (id INT PRIMARY KEY, v INT);
CREATE TABLE by_unique (id INT NOT NULL, v INT, UNIQUE (id));
INSERT INTO t VALUES (1, 10), (2, 20);
INSERT INTO by_unique SELECT * FROM t;
DROP TABLE IF EXISTS nothing;

BEGIN;
UPDATE t SET id = 3 WHERE id = 2;
UPDATE t SET id = 2 WHERE id = 1;
UPDATE by_unique SET id = 3 WHERE id = 2;
UPDATE by_unique SET id = 2 WHERE id = 1;
COMMIT;
DROP TABLE IF EXISTS nothing;

-- The other way, so that either order of the stored rows is met.
UPDATE t SET id = id - 1 ORDER BY id;
UPDATE by_unique SET id = id - 1 ORDER BY id;
