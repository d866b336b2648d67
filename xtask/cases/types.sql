-- Every column type at its limits. Tables without a key make the sink find rows by these values.
CREATE DATABASE types;
USE types;

CREATE TABLE integers (
    id INT PRIMARY KEY,
    t TINYINT, s SMALLINT, m MEDIUMINT, i INT, b BIGINT,
    ut TINYINT UNSIGNED, us SMALLINT UNSIGNED, um MEDIUMINT UNSIGNED, ui INT UNSIGNED,
    ub BIGINT UNSIGNED, flag BOOL, bit1 BIT(1), bit9 BIT(9), bit64 BIT(64)
);
INSERT INTO integers VALUES
    (1, -128, -32768, -8388608, -2147483648, -9223372036854775808, 0, 0, 0, 0, 0, FALSE, 0, 0, 0),
    (2, 127, 32767, 8388607, 2147483647, 9223372036854775807,
        255, 65535, 16777215, 4294967295, 18446744073709551615, TRUE, 1, 511, 0xFFFFFFFFFFFFFFFF),
    (3, -1, -1, -1, -1, -1, 128, 32768, 8388608, 2147483648, 9223372036854775808, 2, 1, 256, 0x27);
INSERT INTO integers (id) VALUES (4);

CREATE TABLE reals (
    id INT PRIMARY KEY,
    f FLOAT, d DOUBLE, wide DECIMAL(65, 30), whole DECIMAL(65, 0), fraction DECIMAL(30, 30),
    money DECIMAL(10, 2)
);
INSERT INTO reals VALUES
    (1, 3.4028234e38, 1.7976931348623157e308,
        99999999999999999999999999999999999.999999999999999999999999999999,
        99999999999999999999999999999999999999999999999999999999999999999,
        0.999999999999999999999999999999, 99999999.99),
    (2, -3.4028234e38, -1.7976931348623157e308,
        -99999999999999999999999999999999999.999999999999999999999999999999,
        -99999999999999999999999999999999999999999999999999999999999999999,
        -0.000000000000000000000000000001, -0.01),
    (3, 1.4e-45, 5e-324, 0, 0, 0, 0),
    (4, 0.1, 0.1, 1000000000.000000001, 1000000000, 0.1, 10),
    (5, 16777217, 9007199254740993, -1, -1, -0.5, -1),
    -- Its shortest decimal form, read as a double and narrowed, is a different float.
    (6, 7.038530691851209e-26, 0.30000000000000004, NULL, NULL, NULL, NULL);

CREATE TABLE times (
    id INT PRIMARY KEY,
    d DATE, dt DATETIME, dt6 DATETIME(6), ts TIMESTAMP NULL, ts3 TIMESTAMP(3) NULL,
    t TIME, t1 TIME(1), t4 TIME(4), t6 TIME(6), y YEAR
);
INSERT INTO times VALUES
    (1, '1000-01-01', '1000-01-01 00:00:00', '1000-01-01 00:00:00.000001', '1970-01-01 00:00:01',
        '1970-01-01 00:00:01.001', '-838:59:59', '-00:00:00.1', '-00:00:01.0001',
        '-838:59:58.999999', 1901),
    (2, '9999-12-31', '9999-12-31 23:59:59', '9999-12-31 23:59:59.999999', '2038-01-19 03:14:07',
        '2038-01-19 03:14:07.999', '838:59:59', '24:00:00.9', '100:00:00.9999',
        '00:00:00.000001', 2155);
SET sql_mode = 'ALLOW_INVALID_DATES';
INSERT INTO times VALUES
    (3, '0000-00-00', '0000-00-00 00:00:00', '0000-00-00 00:00:00', '0000-00-00 00:00:00',
        '0000-00-00 00:00:00', 0, 0, 0, 0, 0),
    (4, '2023-02-31', '2024-00-10 01:02:03', '0001-01-00 00:00:00.5', NULL, NULL, 1, 1, 1, 1, 2000);

CREATE TABLE strings (
    id INT PRIMARY KEY,
    c CHAR(255), v VARCHAR(300), t MEDIUMTEXT, gbk VARCHAR(20) CHARACTER SET gbk,
    ascii VARCHAR(20) CHARACTER SET ascii, b BINARY(4), vb VARBINARY(300), lb LONGBLOB,
    e ENUM('x', 'it''s', '2', '1'), s SET('a', 'b', '1')
);
INSERT INTO strings VALUES
    (1, '', '', '', '', '', '', '', '', 'x', ''),
    (2, REPEAT('🌊', 255), 'trailing  ', REPEAT('潮', 70000), '潮汐昞', '?', x'00FF0000',
        x'00275C0A0D1A22FF80', REPEAT(x'00FF5C27', 300000), 'it''s', 'a,b,1'),
    (3, ' lead', 'NULL', '\0''"\\\n\r\t\Z%_?', '\\''', '\\', 'a ', 'a ', x'C328', 3, 4),
    (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'not a member', NULL);
SET sql_mode = DEFAULT;

CREATE TABLE documents (id INT PRIMARY KEY, j JSON);
INSERT INTO documents VALUES
    (1, 'null'), (2, NULL), (3, '{}'), (4, '[]'), (5, '""'), (6, 'true'),
    (7, '[-9223372036854775808, 18446744073709551615, 32768, -32769, 1.0, 0.1, 1e308, 5e-324]'),
    (8, '{"b": {"aa": [null, false, {"": "\\u0000\\"\\\\\\n<&>\\u2028"}]}, "🌊": "it''s"}'),
    (9, JSON_ARRAY(REPEAT('x', 70000), 1));
UPDATE documents SET j = JSON_SET(j, '$.b.c', 1) WHERE id = 8;

-- More than 255 columns, or a row over 64 KiB, changes the row format. `strings` has the latter.
SET SESSION group_concat_max_len = 10000;
WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 300)
SELECT CONCAT('CREATE TABLE wide (id INT PRIMARY KEY, ',
    GROUP_CONCAT('c', i, ' SMALLINT DEFAULT ', i ORDER BY i), ')') INTO @wide FROM n;
PREPARE create_wide FROM @wide;
EXECUTE create_wide;
INSERT INTO wide (id, c255, c256, c300) VALUES (1, NULL, -1, NULL);

CREATE TABLE keyless_integers LIKE integers;
ALTER TABLE keyless_integers DROP PRIMARY KEY;
INSERT INTO keyless_integers SELECT * FROM integers;
CREATE TABLE keyless_reals LIKE reals;
ALTER TABLE keyless_reals DROP PRIMARY KEY;
INSERT INTO keyless_reals SELECT * FROM reals;
CREATE TABLE keyless_documents LIKE documents;
ALTER TABLE keyless_documents DROP PRIMARY KEY;
INSERT INTO keyless_documents SELECT * FROM documents;
SET sql_mode = 'ALLOW_INVALID_DATES';
CREATE TABLE keyless_times LIKE times;
ALTER TABLE keyless_times DROP PRIMARY KEY;
INSERT INTO keyless_times SELECT * FROM times;
CREATE TABLE keyless_strings LIKE strings;
ALTER TABLE keyless_strings DROP PRIMARY KEY;
INSERT INTO keyless_strings SELECT * FROM strings;

-- A DROP waits for the downstream, so that the updates are not folded into the inserts.
DROP TABLE IF EXISTS nothing;
UPDATE keyless_integers SET id = id + 10;
UPDATE keyless_reals SET id = id + 10;
UPDATE keyless_documents SET id = id + 10;
UPDATE keyless_times SET id = id + 10;
UPDATE keyless_strings SET id = id + 10;
UPDATE integers SET t = 5;
UPDATE reals SET money = 5;
UPDATE times SET y = 2005;
UPDATE strings SET c = 'five';

DROP TABLE IF EXISTS nothing;
DELETE FROM keyless_integers;
DELETE FROM keyless_reals;
DELETE FROM keyless_documents;
DELETE FROM keyless_times;
DELETE FROM keyless_strings;
