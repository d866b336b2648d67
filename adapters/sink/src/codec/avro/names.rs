//! Avro's names, which hold only ASCII letters, digits and `_`.

use rustc_hash::FxHashMap;
use tiderace_common::{Error, ErrorKind, Result};

/// `name` with `_` for each character that Avro does not allow, and in front of a leading digit.
pub fn sanitize_name(name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
    lead.into_iter().chain(name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' })).collect()
}

/// The namespace of the records of a schema's tables.
pub fn namespace(keyspace: &str, schema: &str) -> String {
    match schema {
        "" => sanitize_name(keyspace),
        _ => format!("{}.{}", sanitize_name(keyspace), sanitize_name(schema)),
    }
}

/// Fails if two of the fields of a record would have one name.
pub(crate) fn check_distinct<'a>(fields: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = FxHashMap::default();
    for field in fields {
        if let Some(earlier) = seen.insert(sanitize_name(field), field) {
            let message = format!(
                "[CDC:ErrAvroEncodeFailed] {earlier:?} and {field:?} would both be the Avro field {:?}; \
                 rename a column, or leave it out with a column selector",
                sanitize_name(field)
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}
