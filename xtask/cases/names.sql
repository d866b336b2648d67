-- Names and values that break careless quoting.
CREATE DATABASE `odd ``db``; --`;
USE `odd ``db``; --`;

CREATE TABLE `select` (
    `primary` INT PRIMARY KEY, `a``b` INT, `c'd` TEXT, `e"f` INT, `?` INT, `g\` INT, `h.i` INT,
    `/* j */` INT, `列名` INT, `%s {}` INT, UNIQUE `u``` (`a``b`)
) COMMENT 'it''s; /*T! not a comment */';
INSERT INTO `select` VALUES (1, 2, '''); DROP TABLE `select`; -- ', 4, 5, 6, 7, 8, 9, 10);
INSERT INTO `select` (`primary`, `c'd`) VALUES (2, '\\'), (3, '?');
UPDATE `select` SET `?` = 0, `a``b` = `primary` + 10;
DELETE FROM `select` WHERE `primary` = 3;
ALTER TABLE `select` ADD INDEX (`g\`), ADD COLUMN `ADD INDEX (x)` INT DEFAULT 1;
RENAME TABLE `select` TO `a.b`;
INSERT INTO `a.b` (`primary`) VALUES (4);

CREATE TABLE `表 ``一``` (`键` VARCHAR(5) PRIMARY KEY, `TTL` INT, `placement` INT, `clustered` INT);
INSERT INTO `表 ``一``` VALUES ('值', 1, 2, 3), ('二', 1, 2, 3);
CREATE TABLE MixedCase (Id INT PRIMARY KEY, 1st INT, a$ INT);
INSERT INTO MixedCase VALUES (1, 2, 3);
DROP TABLE IF EXISTS nothing;
DELETE FROM `表 ``一``` WHERE `键` = '值';

# Comments in every position.
/* leading */ CREATE /* inner */ TABLE commented ( -- to the line's end
    id INT PRIMARY KEY /*T![clustered_index] NONCLUSTERED */, # again
    n INT /*!50000 DEFAULT 5 */
); -- trailing
INSERT INTO commented (id) VALUES (1);

-- DDL that means something else under another SQL mode.
SET sql_mode = 'ANSI_QUOTES';
CREATE TABLE "double ""quoted""" ("id" INT PRIMARY KEY, "s" CHAR(3) DEFAULT '"');
INSERT INTO "double ""quoted""" ("id") VALUES (1);
SET sql_mode = 'NO_BACKSLASH_ESCAPES';
CREATE TABLE backslash (id INT PRIMARY KEY, s CHAR(3) DEFAULT '\');
INSERT INTO backslash VALUES (1, '\n'), (2, DEFAULT);
SET sql_mode = DEFAULT;

DELIMITER //
CREATE TABLE delimited (id INT PRIMARY KEY, s CHAR(3) DEFAULT '//')//
INSERT INTO delimited (id) VALUES (1); INSERT INTO delimited VALUES (2, ';')//
DELIMITER ;
