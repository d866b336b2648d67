-- The only key is a unique index, and part of it changes in many rows at once.
CREATE DATABASE composite;
USE composite;
CREATE TABLE t (id INT NOT NULL, name VARCHAR(20) NOT NULL, v INT, UNIQUE (id, name));
INSERT INTO t VALUES (1, 'a', 1), (1, 'b', 2), (2, 'a', 3), (3, 'c', 4);
DROP TABLE IF EXISTS nothing;
UPDATE t SET name = CONCAT(name, '2'), v = v * 10;
DROP TABLE IF EXISTS nothing;
UPDATE t SET name = 'a' WHERE id > 1;
UPDATE t SET v = v + 1;
