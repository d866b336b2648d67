//! The corners of MySQL's semantics that random expressions would seldom reach.

/// Separated by `;;` or by a line break.
const EXPRESSIONS: &str = r#"
ti;; i;; u;; bi;; bu;; de;; dw;; f;; db;; s;; ci;; ai;; vb;; ch;; e;; st;; bt;; y;; d;; dt;; df;; ts;; z;; tm;; tf;; j
v_int;; v_dec;; v_str;; v_day;; v_key;; v_two;; v_str = 'A-1';; t.i + d.t.`u`;; I /* any case */ + 1 -- comment
1 BETWEEN 0 AND 2 = 1;; 0 = 1 BETWEEN 2 AND 3;; 2 = 1 IS NULL;; 1 = 2 IN (0);; -2 ^ 1;; !1 + 1;; NOT 1 + 1;; 1--1
1 XOR 1 = 0;; 1 + 2 << 1;; 2 * 3 ^ 1;; 7 DIV 2 * 2;; 1 | 2 & 0;; 1 LIKE 1 = 1;; 0 AND 0 XOR 1;; NULL IS UNKNOWN
'a' 'b' "c";; 'it''s\n\%';; _binary'a' = 'a ';; _utf8mb4'a' = 'a ';; N'a';; x'4142';; 0x41 + 0;; b'1100001' = 'a'
0b11 = 3;; .5;; 1.;; 1e3;; 18446744073709551616;; -9223372036854775808;; - -1;; -bu;; bi = bu;; bi < bu;; -1 < bu
bi = '9007199254740993';; bi = '9007199254740992';; bi = 9007199254740992e0;; bi = db;; dw = '9007199254740992'
bi IN (9007199254740992, 1);; f = 0.1;; f = 1.5;; de = 0.1;; db = 0.1;; i = '7x';; i > '1.5';; s = 0;; s = 100;; NOT s
1 / 3;; 2 / 3 * 3;; 1 / 3 = 0.3333;; 1 / 0;; 1 DIV 0;; 1 % 0;; -7 % 2.5;; 7.9 DIV 2e0;; 0.1 + 0.2 = 0.3;; dw * de
dw / de
1e15;; 1e14;; 1e-15;; 1e-16;; 1234567890123456.8e0;; 1.2345678901234567e-7;; 1e308;; -0e0;; POW(2, ti);; EXP(1)
PI() > 3
LN(de);; LOG(2, 8);; LOG(1, 2);; LOG2(u);; LOG10(100);; ROUND(2.5e0);; ROUND(15, -1);; ROUND(1.55, 3);; TRUNCATE(db, 1)
db | 0;; de | 0;; dw | 0;; s | 0;; HEX(de);; HEX(-1);; HEX(bt);; CAST(db AS SIGNED);; CAST(db AS UNSIGNED)
CAST(de AS UNSIGNED)
CAST(s AS UNSIGNED);; CAST('18446744073709551615' AS SIGNED);; CAST('1e999999999999' AS DECIMAL);; CAST(dw AS FLOAT)
CAST(s AS CHAR(2));; CAST(s AS BINARY(3));; BINARY s = 'a';; CONVERT(vb USING utf8mb4);; CONVERT(de, SIGNED INTEGER)
s = 'a';; s < 'a';; ci = 'A';; ci = 'strase';; ci > 'ab';; np = 'a';; np > 'a';; vb = 'a';; s = ci;; ci = vb;; ch = ci
ci = e
ai COLLATE utf8mb4_general_ci = 'A';; uc COLLATE utf8mb4_bin > 'a';; ai = s;; CHAR_LENGTH(ai);; ci IN ('A', 'SS', 12)
ai = 'A';; uc = 'A';; 'strasse' <> ai;; uc IN ('ss', 'ABC', 12);; ai <=> '';; CASE ai WHEN 'a ' THEN 1 END;; ai = NULL
UPPER(ci) = 'abc';; CONCAT(ci, 'x') = 'AX';; LOCATE('B', ci);; LOCATE('', s, ti);; INSTR(vb, '字');; POSITION('b' IN s)
FIND_IN_SET('A', ci);; FIND_IN_SET('a', st) > 0;; UPPER(vb);; LEFT(vb, 1);; CHAR_LENGTH(vb);; BIT_LENGTH(s)
LTRIM(' a ');; RTRIM(s)
s LIKE 'a|%c' ESCAPE '|';; vb LIKE '_';; i LIKE '2%';; d LIKE '2024-%';; 'a\\' LIKE 'a\\';; REGEXP_LIKE(s, '^AB', 'i')
i RLIKE '7'
TRIM(BOTH 'ab' FROM 'ababcab');; TRIM('a' FROM s);; TRIM(TRAILING FROM s);; SUBSTRING(s FROM 2 FOR 1);; MID(s, -2, 1)
LPAD(s, 3, '')
e = 1;; e = '12';; e = 12;; e > 'a';; e + 0;; e IN (1, 'a');; st = 3;; st = 'b,a';; st & 2;; IF(ti, e, 'x')
IFNULL(e, 'x') + 0
bt = 97;; bt = b'1';; bt = x'0fff';; bt + 1;; bt & 1;; bt IS TRUE;; y = 24;; y = '99';; y > 2000;; y IN (1901, 1999)
y + 1;; y < 70
d = '2024-02-29';; d = '2024-02-29 00:00:01';; d < '2024-02-29 00:00:01';; d = 20240229;; dt = 20240229
dt > 240229000000
d = dt;; d = i;; d = s;; dt = ts;; ts = '2024-02-29 00:00:00';; ts = CAST('2024-02-29 06:00:00+01:00' AS DATETIME)
df >= '2024-02-29 23:59:59.9995'
d BETWEEN '2024-01-01' AND '2024-12-31';; d IN ('2024-02-29', '1999-3-1');; z = '0000-00-00';; z = 0;; z < d;; YEAR(z)
MONTH(z)
DAYOFWEEK(z);; TO_DAYS(z);; z + INTERVAL 1 DAY;; LAST_DAY(z);; DATEDIFF(z, d);; UNIX_TIMESTAMP(z)
DATE_FORMAT(z, '%Y %m %d')
tm = '12:34:56';; tm > '9:00';; tm = 123456;; tf < tm;; tm BETWEEN '0:0:0' AND '13:00:00';; HOUR(tm);; TIME_TO_SEC(tm)
tf + 0
CAST(s AS DATE);; CAST(i AS DATE);; CAST(101 AS DATE);; CAST(20240229123456.5 AS DATETIME);; CAST('2024-02-30' AS DATE)
CAST('2024-1-2x' AS DATE);; CAST('240229123456' AS DATETIME);; CAST('2024-01-02 3' AS DATETIME);; CAST('x' AS DATE)
CAST('1 2:3' AS TIME);; CAST('12:30' AS TIME);; CAST('1230' AS TIME);; CAST('900:00:00' AS TIME);; CAST('1:60' AS TIME)
CAST(-1230.5 AS TIME(1));; CAST('2024-02-29 01:02:03' AS TIME);; CAST(df AS SIGNED);; CAST(tf AS SIGNED)
TIME('1:2:3.45')
QUARTER(d);; WEEKDAY(d);; EXTRACT(YEAR FROM ts);; EXTRACT(HOUR FROM ts);; YEAR('2024-02-29');; ADDDATE(d, 1)
SUBDATE(dt, 31)
'2024-01-31' + INTERVAL 1 MONTH;; '2024-01-31' + INTERVAL 1 HOUR;; dt + INTERVAL 1.5 SECOND;; d + INTERVAL de DAY
UNIX_TIMESTAMP(dt);; UNIX_TIMESTAMP('2024-02-29 00:00:00');; FROM_UNIXTIME(de);; FROM_UNIXTIME(bi)
DATE_FORMAT(df, '%y %M %W %w %H %k %h %I %l %i %s %S %p %T %% %q %')
j->>'$.a';; j->'$."c d"';; j->>'$."c d"';; j->'$[last-1]';; j->'$[*]';; j->'$.bb';; j = 1;; j = 'a';; j = 2.5;; j > 'a'
j = j->'$[0]'
j->'$.a' = 'abc';; j->>'$.a' = 1;; j->'$.a' > 5;; j->'$.z' = FALSE;; j = TRUE;; j->'$.a' + 1;; j IS NULL
j->'$.a' IN (1, 'abc')
JSON_VALID(s);; JSON_LENGTH(j, '$.bb');; JSON_CONTAINS(j, '1', '$.a');; JSON_CONTAINS(j, '[2]');; JSON_CONTAINS(j, '2')
JSON_UNQUOTE('"a\\tb"');; JSON_UNQUOTE(s)
CAST('18446744073709551615' AS JSON) > ti;; JSON_TYPE(CAST(bu AS JSON)) LIKE '%INTEGER'
JSON_EXTRACT('{"a": [1]}', '$.a[0]');; CAST(i AS JSON);; CAST(j AS CHAR)
CAST(j AS SIGNED)
IF(ti, de, 1) = 1;; IFNULL(i, bu);; COALESCE(NULL, NULL);; COALESCE(d, dt);; COALESCE(i, 'x')
CASE s WHEN 'a' THEN 1 WHEN 12 THEN 2 END
j = (ti > 0);; j IN (TRUE, 2);; CAST(ti > 0 AS JSON);; -1.2345678901234567e100;; -0.00001234567890123456e0
GREATEST(i, bu);; GREATEST('10', 9);; LEAST(ci, 'B');; NULLIF(ci, 'A');; ISNULL(1 / ti);; NULL <=> NULL;; NULL IN (1)
1 IN (1, NULL)
"#;

pub(super) fn expressions() -> impl Iterator<Item = String> {
    // The line break ends a comment.
    EXPRESSIONS.lines().flat_map(|line| line.split(";; ")).filter(|it| !it.is_empty()).map(|it| format!("{it}\n"))
}
