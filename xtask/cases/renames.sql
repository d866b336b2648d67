-- Rows must follow a table through its names. The tables are alike, so a stray row raises no error.
CREATE DATABASE here;
CREATE DATABASE there;
USE here;

CREATE TABLE a (id INT PRIMARY KEY, born CHAR(1));
CREATE TABLE b LIKE a;
CREATE TABLE c LIKE a;
INSERT INTO a VALUES (1, 'a');
INSERT INTO b VALUES (1, 'b');
INSERT INTO c VALUES (1, 'c');

RENAME TABLE a TO swap, b TO a, swap TO b;
INSERT INTO a VALUES (2, 'b');
INSERT INTO b VALUES (2, 'a');
DROP TABLE IF EXISTS nothing;

RENAME TABLE a TO there.swap, b TO a, c TO b, there.swap TO c;
UPDATE a SET id = id + 10;
DELETE FROM c WHERE id = 1;

-- A new table takes a name that has just been vacated.
ALTER TABLE a RENAME TO there.a;
CREATE TABLE a LIKE there.a;
INSERT INTO a VALUES (3, 'n');
INSERT INTO there.a VALUES (3, 'a');

-- An unqualified name belongs to the session's database, not to the other table's.
USE there;
RENAME TABLE here.b TO b;
INSERT INTO b VALUES (4, 'c');
RENAME TABLE b TO here.b;
INSERT INTO here.b VALUES (6, 'c');
RENAME TABLE here.b TO b;

-- The cut-over of an online schema change.
CREATE TABLE _b_new (id INT PRIMARY KEY, born CHAR(1), added INT DEFAULT 1);
INSERT INTO _b_new (id, born) SELECT * FROM b;
RENAME TABLE b TO _b_old, _b_new TO b;
UPDATE b SET added = 2;
DROP TABLE _b_old;

CREATE VIEW v AS SELECT id FROM b;
RENAME TABLE v TO w;

-- A table survives the database that it was born in.
RENAME TABLE here.c TO c;
DROP DATABASE here;
INSERT INTO c VALUES (5, 'b');
