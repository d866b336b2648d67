//! The keys of TiCDC's directory layout.

use std::fmt::Write;

use tiderace_common::schema::TableName;
use tiderace_common::{TableId, Ts};

/// The key of the checkpoint.
pub(super) const METADATA: &str = "metadata";

/// The directory of a table, or of a database if the table's name is empty. `id` takes the place of the names.
pub(super) fn table_directory(name: &TableName, id: Option<TableId>, is_on_disk: bool) -> String {
    if let Some(id) = id {
        return id.to_string();
    }
    // A directory cannot have the name of a file, or of that file's temporary copy.
    let schema = segment(&name.schema, is_on_disk && name.schema.split('#').next() == Some(METADATA));
    if name.table.is_empty() { schema } else { format!("{schema}/{}", segment(&name.table, false)) }
}

/// A name as one part of a key. What would be taken for structure is written as `%XX`, and so is a `%` that would
/// read as such an escape, so no two names share a part.
fn segment(name: &str, is_reserved: bool) -> String {
    if name.is_empty() {
        // No text has this byte.
        return "%FF".to_owned();
    }
    let is_hex = |pair: &str| pair.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'));
    let mut segment = String::new();
    for (at, letter) in name.char_indices() {
        let is_special = match letter {
            // Azure takes a backslash for a slash, and XML cannot hold the other two.
            '/' | '\\' | '\u{fffe}' | '\u{ffff}' => true,
            '%' => name.get(at + 1..at + 3).is_some_and(is_hex),
            '.' => name == "." || name == "..",
            _ => letter.is_control() || is_reserved && at == 0,
        };
        if is_special {
            letter.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(segment, "%{byte:02X}"));
        } else {
            segment.push(letter);
        }
    }
    segment
}

pub(super) fn schema_directory(table_directory: &str) -> String {
    format!("{table_directory}/meta")
}

pub(super) fn schema_key(table_directory: &str, version: Ts, checksum: u32) -> String {
    format!("{}/schema_{}_{checksum:010}.json", schema_directory(table_directory), version.0)
}

/// The version and the checksum in the name of a schema file.
pub(super) fn parse_schema_name(name: &str) -> Option<(Ts, u32)> {
    let (version, checksum) = name.strip_prefix("schema_")?.strip_suffix(".json")?.split_once('_')?;
    Some((Ts(version.parse().ok()?), checksum.parse().ok()?))
}

pub(super) fn index_key(data_directory: &str) -> String {
    format!("{data_directory}/meta/CDC.index")
}

/// How data files are named.
#[derive(Clone, Copy)]
pub(super) struct DataNames {
    pub(super) digits: usize,
    pub(super) extension: &'static str,
}

impl DataNames {
    pub(super) fn name(self, number: u64) -> String {
        format!("CDC{number:0digits$}{}", self.extension, digits = self.digits)
    }

    /// Reads a name of any number of digits.
    pub(super) fn number(self, name: &str) -> Option<u64> {
        name.strip_prefix("CDC")?.strip_suffix(self.extension)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use object_store::path::Path;

    use super::*;

    #[test]
    fn ordinary_names_are_kept_and_others_are_escaped() {
        let directory = |schema, table, is_on_disk| table_directory(&TableName::new(schema, table), None, is_on_disk);
        assert_eq!(directory("库 1", "100% a.b#1?*", true), "库 1/100% a.b#1?*");
        assert_eq!(directory("metadata", "meta", false), "metadata/meta");
        assert_eq!(directory("metadata", "metadata", true), "%6Detadata/metadata");
        assert_eq!(directory("..", "a/b\\c\n%2F", true), "%2E%2E/a%2Fb%5Cc%0A%252F");
    }

    #[test]
    fn every_name_has_one_part_of_its_own() {
        let pieces = ["", ".", "/", "\\", "%", "2", "E", "F", "5", "\0", "é", "metadata", "6Detadata"];
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), HashMap::new());
        for _ in 0..20_000 {
            let name: String = (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let part = table_directory(&TableName::new(&*name, ""), None, true);
            assert_eq!(Path::parse(&part).unwrap().parts().count(), 1, "{name:?}");
            assert!(!part.contains(['/', '\\']) && part != METADATA, "{name:?}");
            assert_eq!(*seen.entry(part).or_insert_with(|| name.clone()), name);
        }
    }
}
