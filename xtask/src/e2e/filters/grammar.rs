//! Seeded random expressions over the [table](super::table).

use fastrand::Rng;

/// What `{x}` can stand for: first the alternatives that end the recursion, then the others.
struct Rule(char, &'static str, &'static str);

const RULES: &[Rule] = &[
    // A truth value.
    Rule(
        'b',
        "TRUE; FALSE; ti; ({v} {o} {v}); ({v} {o} {v}); ({v} IS NULL); ({v} IN ({l}, {l}))",
        "({b} AND {b}); ({b} OR {b}); ({b} XOR {b}); (NOT {b}); ({n} IS TRUE); ({n} IS NOT FALSE); ({n} {o} {n}); \
         ({s} {o} {s}); ({n} {o} {s}); ({d} {o} {d}); ({d} {o} {w}); ({t} {o} {t}); ({j} {o} {j}); ({j} {o} {i}); \
         ({n} BETWEEN {n} AND {n}); ({s} NOT BETWEEN {s} AND {s}); ({d} BETWEEN {w} AND {d}); \
         ({n} IN ({n} + 0.0, {l}, NULL)); ({s} NOT IN ({s}, {s})); ({d} IN ({w}, {d})); ({s} LIKE {p}); \
         ({s} NOT LIKE {s}); (ci {o} {s} COLLATE utf8mb4_general_ci); (vb {o} {s}); (ci LIKE {p}); (s REGEXP {r}); \
         (ci REGEXP {r})",
    ),
    Rule('o', "=; =; <>; <; <=; >; >=; <=>", ""),
    // A member of a list. MySQL's IN mistakes a large unsigned column for a negative number, so there is none.
    Rule('l', "de; f; db; s; 0; 1; 12; -3.5; 2.5e0; '12'; 'a'; NULL", ""),
    // A column or a constant that compares with any other.
    Rule('v', "ti; i; u; bi; bu; de; dw; f; db; s; vb; e; st; 0; 1; 12; -3.5; 2.5e0; '12'; 'a'; 'abc'; NULL", ""),
    Rule(
        'i',
        "ti; ti; i; u; bi; bu; v_int; 0; 1; 2; 3; 10; (-1); (-7); 9223372036854775807",
        "{b}; ({i} + {i}); ({i} - {i}); ({i} * {i}); ({x} DIV {x}); ({i} % {i}); (- {i}); ({i} & {x}); ({i} | {i}); \
         ({i} ^ {i}); (~ {i}); ({i} << {k}); ({i} >> {k}); ABS({i}); SIGN({n}); ROUND({i}, {k}); BIT_COUNT({i}); \
         CAST({x} AS SIGNED); CAST({i} AS UNSIGNED); CAST({s} AS SIGNED); LENGTH({s}); CHAR_LENGTH({s}); ASCII({s}); \
         CRC32({s}); LOCATE({s}, {s}); STRCMP({s}, {s}); FIND_IN_SET({s}, {s}); QUARTER({d}); MONTH({d}); DAY({d}); \
         DAYOFWEEK({d}); DAYOFYEAR({d}); TO_DAYS({d}); HOUR({d}); MINUTE({t}); SECOND({t}); MICROSECOND({d}); \
         DATEDIFF({d}, {d}); TIMESTAMPDIFF({u}, {d}, {d}); JSON_LENGTH({j}); JSON_CONTAINS({j}, {j}); \
         NULLIF({i}, {i})",
    ),
    Rule('k', "0; 1; 2; 3; 5; (-1); (-2); 70; ti", ""),
    // An exact number.
    Rule(
        'x',
        "de; de; dw; v_dec; i; u; (bt + 0); 1.5; 0.10; (-2.25); 3",
        "{i}; ({x} + {x}); ({x} - {x}); ({x} * de); ({x} / {x}); ({x} % {x}); (- {x}); ABS({x}); FLOOR({x}); \
         CEIL({x}); ROUND({x}); ROUND({x}, {k}); TRUNCATE({x}, {k}); CAST({n} AS DECIMAL(12, 3)); \
         CAST({s} AS DECIMAL(5, 1)); COALESCE({x}, de); GREATEST({x}, de); (UNIX_TIMESTAMP({d}) + 0); ({d} + 0); ({t} + 0)",
    ),
    Rule(
        'n',
        "i; bu; de; f; db; db; 1; 2.5; 0.1e0; 1e2",
        "{i}; {x}; {x}; ({n} + db); ({n} - f); ({n} * 2.5e0); ({n} / db); ({n} % db); ({s} + {n}); (e + {n}); \
         (st * {n}); ROUND(db + {n}, {k}); FLOOR(f * {n}); SQRT({n}); CAST({n} AS DOUBLE); (IF({b}, {n}, db) * 1); \
         LEAST({n}, db)",
    ),
    Rule(
        's',
        "s; s; tx; ''; 'a'; 'A'; 'a '; 'ab'; 'b'; ','; '12'; 'á'",
        "CONCAT({s}, {s}); CONCAT({s}, {x} + 0); CONCAT(e, {d}, {t}); CONCAT_WS({s}, {s}, st); LOWER({s}); \
         UPPER({s}); LEFT({s}, {k}); RIGHT({s}, {k}); SUBSTRING({s}, {k}); SUBSTRING({s}, {k}, {k}); REVERSE({s}); \
         TRIM({s}); SUBSTRING_INDEX({s}, 'a', {k}); TRIM(LEADING 'a' FROM {s}); REPLACE(s, {s}, {s}); \
         REPEAT({s}, {k}); LPAD({s}, {k}, 'xy'); RPAD(s, {k}, {s}); HEX({s}); HEX({i}); IF({b}, {s}, {s}); \
         IFNULL({s}, {i}); NULLIF({s}, {s}); CASE {n} WHEN {n} THEN {s} WHEN {n} THEN {s} END; \
         CASE WHEN {b} THEN {s} ELSE {s} END; GREATEST({s}, {s}); JSON_UNQUOTE({j}); JSON_TYPE({j}); \
         DATE_FORMAT({d}, '%Y/%c/%e %r %f %j %a %b')",
    ),
    Rule('p', "'%'; 'a%'; '%c'; '_'; 'a_c'; 'a\\_c'; '%\\%%'; '%a%b%'; 'A_'; '_字'; ''", ""),
    Rule('r', "'^a'; 'c$'; '[0-9]+'; '^.$'; 'a|B'; '^(ab)?c?$'", ""),
    // A date, with or without a time.
    Rule(
        'd',
        "d; dt; df; ts; v_day; DATE '2024-02-29'; TIMESTAMP '2024-02-29 00:00:00.5'",
        "DATE({d}); CAST({d} AS DATETIME); CAST({w} AS DATETIME(2)); LAST_DAY({d}); ({d} + INTERVAL {k} {u}); \
         DATE_SUB({d}, INTERVAL {k} {u}); COALESCE({d}, {d}); LEAST({d}, {d}); FROM_UNIXTIME(u)",
    ),
    Rule(
        'w',
        "'2024-02-29'; '2024-2-29 0:0:0'; '20240229'; '99-03-01'; '2024-02-29T23:59:59.999'; '2024/01/31 12:30'",
        "",
    ),
    Rule('u', "MICROSECOND; SECOND; MINUTE; HOUR; DAY; WEEK; MONTH; QUARTER; YEAR", ""),
    Rule('t', "tm; tf; TIME '12:34:56'", "TIME({d}); CAST({t} AS TIME(1)); IFNULL({t}, {t})"),
    Rule(
        'j',
        "j; j->'$.a'; j->'$[1]'; CAST('[1, 2]' AS JSON); CAST('1' AS JSON)",
        "JSON_EXTRACT({j}, '$[0]'); JSON_EXTRACT({j}, '$.*'); JSON_EXTRACT({j}, '$.bb.c[last]', '$[2][*]')",
    ),
    // Operators without brackets, for their precedence.
    Rule(
        'c',
        "ti; 0; 1; 2; 3",
        "{c} {m} {c}; {c} {m} {c} {m} {c}; - {c}; ! {c}; ({c}); (NOT {c} IS NULL); ({c} IN (1, 2))",
    ),
    Rule('m', "+; -; *; DIV; MOD; %; &; |; ^; <<; >>; =; <; >=; <=>; AND; OR; XOR; &&; ||", ""),
];

pub(super) fn expression(rng: &mut Rng) -> String {
    let mut text = String::new();
    let start = rng.choice(['b', 'b', 'b', 'i', 'x', 'n', 's', 'd', 'j', 'c']).unwrap_or('b');
    expand(start, rng.u8(1..=3), rng, &mut text);
    text
}

fn expand(symbol: char, depth: u8, rng: &mut Rng, text: &mut String) {
    let Some(Rule(_, leaves, branches)) = RULES.iter().find(|rule| rule.0 == symbol) else { return };
    let alternatives = if depth == 0 || branches.is_empty() || rng.u8(..6) == 0 { leaves } else { branches };
    let chosen = rng.choice(alternatives.split("; ").collect::<Vec<_>>()).unwrap_or_default();
    let mut pieces = chosen.split('{');
    text.extend(pieces.next());
    for piece in pieces {
        expand(piece.chars().next().unwrap_or_default(), depth.saturating_sub(1), rng, text);
        text.push_str(&piece[2..]);
    }
}
