use proptest::prelude::*;

use super::*;
use crate::schema::TableBuilder;
use crate::seeded;

fn column(sql_type: &str) -> Column {
    TableBuilder::new(1, "d", "t").column(&format!("c {sql_type}")).build().columns()[0].clone()
}

fn printed(sql_type: &str, value: Value<'_>, zone: &TimeZone) -> String {
    let mut out = Vec::new();
    value.write_text(&column(sql_type), zone, &mut out);
    String::from_utf8(out).unwrap()
}

fn reprinted(sql_type: &str, text: &str) -> String {
    let value = OwnedValue::parse(&column(sql_type), text).unwrap();
    printed(sql_type, value.as_value(), &TimeZone::UTC)
}

fn json_text(bytes: &[u8]) -> Option<String> {
    Json::new(bytes).ok().map(|json| printed("json", Value::Json(json), &TimeZone::UTC))
}

#[test]
fn every_type_prints_what_it_read() {
    for (sql_type, texts) in [
        ("bigint", &["-9223372036854775808", "0"][..]),
        ("bigint unsigned", &["18446744073709551615"]),
        ("year", &["0000", "2155"]),
        ("float", &["11.99", "3.4028235e38", "1e15", "0.000000000000001", "1e-45"]),
        ("double", &["999999999999999.9", "1e15", "-0", "9e-16", "1.7976931348623157e308"]),
        ("decimal(65,30)", &["-99999999999999999999999999999999999.999999999999999999999999999999"]),
        ("decimal(20,0)", &["0", "1000000000", "-1000000000000000001"]),
        ("date", &["0000-00-00", "2024-00-31", "9999-12-31"]),
        ("datetime(3)", &["2024-02-29 12:34:56.789", "0000-00-00 00:00:00.000"]),
        ("time(2)", &["-838:59:59.00", "-00:00:00.01", "09:00:00.50"]),
        ("enum('a','1')", &["a", "1", ""]),
        ("set('a','b','c')", &["", "b", "a,c"]),
        ("bit(64)", &["18446744073709551615"]),
        ("vector", &["[]", "[1.1,-2,0.0000001]"]),
        ("json", &[r#"{"": [], "a": [null, true, 1, 1.0, 1e15, 18446744073709551615], "b": {"é": "—"}}"#]),
        ("json", &[r#""\"\\\n\b\u0001\u2028""#]),
    ] {
        for text in texts {
            assert_eq!(reprinted(sql_type, text), *text, "{sql_type}");
        }
    }
}

#[test]
fn decimal_has_the_stored_form_of_tidb() {
    for (stored, text) in [("0e04810dfb38d204d2", "1234567890.1234"), ("0e047ef204c72dfb2d", "-1234567890.1234")] {
        let stored = hex::decode(stored).unwrap();
        let parsed = OwnedValue::parse(&column("decimal(14,4)"), text).unwrap();
        assert_eq!(parsed.as_value(), Value::Decimal(Decimal::new(&stored).unwrap()));
    }
    let negative_zero = Decimal::new(&[2, 1, 0x7f, 0xff]).unwrap();
    assert_eq!(format!("{negative_zero:?}"), "0.0");
    // No digits, scale above precision, a group of two digits that holds 100, a byte too many.
    for bad in ["0000", "010280", "0200e4", "01008100"] {
        assert!(Decimal::new(&hex::decode(bad).unwrap()).is_err(), "{bad}");
    }
}

#[test]
fn decimal_rounds_half_away_from_zero() {
    for (text, rounded) in [("9.95", "10.0"), ("-0.25", "-0.3"), ("-0.049", "0.0"), ("7", "7.0")] {
        assert_eq!(reprinted("decimal(5,1)", text), rounded);
    }
}

#[test]
fn packed_time_has_the_stored_form_of_tidb() {
    let time = DateTime::parse("2024-02-29 12:34:56.789").unwrap();
    assert_eq!(time.packed(), 0x19b2_bac8_b80c_0a08);
    assert_eq!(DateTime::from_packed(time.packed()), Some(time));
    for bad in [u64::MAX, 1_000_000, 60 << 24, 60 << 30, 24 << 36, 130_000 << 46] {
        assert_eq!(DateTime::from_packed(bad), None);
    }
}

#[test]
fn only_a_timestamp_that_is_an_instant_moves_with_the_zone() {
    let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
    let at = |text| DateTime::parse(text).unwrap();
    for (value, expected) in [
        (Value::Timestamp(at("2024-11-03 05:30:00.5")), "2024-11-03 01:30:00.5"),
        (Value::Timestamp(at("2024-11-03 06:30:00")), "2024-11-03 01:30:00.0"),
        (Value::Timestamp(at("1970-01-01 00:00:01")), "1969-12-31 19:00:01.0"),
        (Value::Timestamp(DateTime::ZERO), "0000-00-00 00:00:00.0"),
        (Value::DateTime(at("2024-11-03 05:30:00")), "2024-11-03 05:30:00.0"),
    ] {
        assert_eq!(printed("timestamp(1)", value, &zone), expected);
    }
}

#[test]
fn member_that_a_column_lacks_prints_as_nothing() {
    assert_eq!(printed("enum('a')", Value::Enum(u64::MAX), &TimeZone::UTC), "");
    assert_eq!(printed("set('a','b')", Value::Set(!1), &TimeZone::UTC), "b");
}

#[test]
fn json_prints_the_scalars_that_sql_adds() {
    let moment: u64 = 2024 << 50 | 2 << 46 | 29 << 41 | 12 << 36 | 34 << 30 | 56 << 24 | 7 << 4;
    let duration = [&(-1_500_000_000_i64).to_le_bytes()[..], &[6, 0, 0, 0]].concat();
    for (kind, body, expected) in [
        (0x0d, &[252, 2, b'h', b'i'][..], r#""base64:type252:aGk=""#),
        (0x0e, &moment.to_le_bytes(), r#""2024-02-29""#),
        (0x10, &moment.to_le_bytes(), r#""2024-02-29 12:34:56.000007""#),
        (0x11, &duration, r#""-00:00:01.500000""#),
        (0x0c, &[3, b'a', 0xff, 0xe2], r#""a\ufffd\ufffd""#),
    ] {
        assert_eq!(json_text(&[&[kind], body].concat()).unwrap(), expected);
    }
    assert_eq!(json_text(&[&[0x0b], &f64::NAN.to_le_bytes()[..]].concat()), None);
}

#[test]
fn json_parts_may_not_overlap() {
    let two_strings = |second: &str| hex::decode(format!("0302000000160000000c120000000c{second}00000001610162"));
    assert_eq!(json_text(&two_strings("14").unwrap()).unwrap(), r#"["a", "b"]"#);
    assert_eq!(json_text(&two_strings("12").unwrap()), None);
    let holds_itself = hex::decode("03010000000d0000000300000000").unwrap();
    assert_eq!(json_text(&holds_itself), None);
}

#[test]
fn json_nests_up_to_the_limit() {
    let nested = |depth| {
        let mut body = vec![0, 0, 0, 0, 8, 0, 0, 0];
        for _ in 1..depth {
            let size = (13 + body.len() as u32).to_le_bytes();
            body = [&[1, 0, 0, 0][..], &size, &[3, 13, 0, 0, 0], &body].concat();
        }
        json_text(&[&[3], &body[..]].concat())
    };
    assert_eq!(nested(Json::MAX_DEPTH).unwrap().len(), 2 * Json::MAX_DEPTH);
    assert_eq!(nested(Json::MAX_DEPTH + 1), None);
}

fn sound_document() -> Vec<u8> {
    let text = r#"{"a": [1, 2.5, "x", null, {"k": "v"}], "bb": [[], {}], "c": "text"}"#;
    let value = OwnedValue::parse(&column("json"), text).unwrap();
    let Value::Json(json) = value.as_value() else { unreachable!() };
    json.as_bytes().into()
}

fn damaged_decimal() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![Just("0e04810dfb38d204d2"), Just("0e047ef204c72dfb2d")]
        .prop_flat_map(|sound| seeded::damaged(hex::decode(sound).unwrap()))
}

#[test]
fn decimal_holds_digits_up_to_the_limit() {
    let zero = |precision: u8| [&[precision, 0, 0x80][..], &[0; 40]].concat();
    assert!(Decimal::from_prefix(&zero(81)).is_ok() && Decimal::from_prefix(&zero(82)).is_err());
}

proptest! {
    #![proptest_config(seeded::cases(2000))]

    #[test]
    fn accepted_document_prints_as_json_of_bounded_length(bytes in seeded::damaged(sound_document())) {
        if let Ok(json) = Json::new(&bytes) {
            let mut text = Vec::new();
            json.write_text(&mut text);
            prop_assert!(text.len() <= Json::MAX_EXPANSION * bytes.len());
            prop_assert!(serde_json::from_slice::<serde_json::Value>(&text).is_ok());
        }
    }

    #[test]
    fn decimal_of_any_shape_reads_back(text in "-?[1-9][0-9]{0,34}(\\.[0-9]{1,30})?") {
        let mut stored = Vec::new();
        Decimal::parse(&text, None, &mut stored).unwrap();
        prop_assert_eq!(format!("{:?}", Decimal::new(&stored).unwrap()), text);
    }

    #[test]
    fn accepted_decimal_prints_as_a_number_that_reads_back(bytes in damaged_decimal()) {
        if let Ok(decimal) = Decimal::from_prefix(&bytes) {
            let (text, mut stored) = (format!("{decimal:?}"), Vec::new());
            Decimal::parse(&text, None, &mut stored).unwrap();
            prop_assert_eq!(format!("{:?}", Decimal::new(&stored).unwrap()), text);
        }
    }

    #[test]
    fn accepted_time_reads_back_and_is_valid_in_any_zone(packed: u64, shift in 0..64_u32, hours in -25..=25_i8) {
        if let Some(time) = DateTime::from_packed(packed >> shift) {
            prop_assert_eq!(DateTime::parse(&format!("{time:?}")), Some(time));
            let moved = time.in_zone(&TimeZone::fixed(jiff::tz::offset(hours)));
            prop_assert_eq!(DateTime::from_packed(moved.packed()), Some(moved));
        }
    }

    #[test]
    fn duration_reads_back_unless_no_column_can_hold_it(nanoseconds: i64, shift in 0..64_u32) {
        let time = Time { nanoseconds: (nanoseconds >> shift) / 1000 * 1000 };
        let fits = time.nanoseconds.unsigned_abs() < 839 * 3600 * 1_000_000_000;
        prop_assert_eq!(Time::parse(&format!("{time:?}")), fits.then_some(time));
    }

    #[test]
    fn accepted_vector_reads_back(bytes in seeded::damaged(hex::decode("020000000000c03f000020c1").unwrap())) {
        if let Ok(vector) = Vector::from_prefix(&bytes) {
            let mut stored = Vec::new();
            Vector::parse(&format!("{vector:?}"), &mut stored).unwrap();
            prop_assert_eq!(stored, vector.as_bytes());
        }
    }

    #[test]
    fn double_reads_back(bits: u64) {
        let (number, mut text) = (f64::from_bits(bits), Vec::new());
        text::float(number, 1e-15..1e15, &mut text);
        prop_assert_eq!(str::from_utf8(&text).unwrap().parse(), Ok(if number.is_finite() { number } else { 0.0 }));
    }
}

#[test]
fn unscaled_decimal_is_the_shortest_twos_complement() {
    let unscaled = |text: &str, scale| {
        let (mut stored, mut out) = (Vec::new(), Vec::new());
        Decimal::parse(text, None, &mut stored).unwrap();
        Decimal::new(&stored).unwrap().write_unscaled(scale, &mut out);
        out.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    };
    for (text, scale, expected) in [
        ("0", 0, "00"),
        ("-0.00", 2, "00"),
        ("1.27", 2, "7f"),
        ("1.28", 2, "0080"),
        ("-1.28", 2, "80"),
        ("-1.29", 2, "ff7f"),
        ("1.5", 3, "05dc"),
        ("-18446744073709551616", 0, "ff0000000000000000"),
        (&"9".repeat(65), 0, "00f316271c7fc3908a8bef464e3945ef7a253609ffffffffffffffff"),
    ] {
        assert_eq!(unscaled(text, scale), expected, "{text}");
    }
}
