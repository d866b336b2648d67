//! What a key holds in place of text, under TiDB's new collations.

/// The sort key of `text`.
///
/// Exact for binary collations, and for ASCII under `general_ci` and `gbk_chinese_ci`. Elsewhere TiDB looks weights up
/// in large tables; here they only fold case. Either way a reader cannot get the text back from the key.
pub fn sort_key(collation: &str, text: &[u8]) -> Vec<u8> {
    let pads = collation != "binary" && !collation.contains("_0900_");
    let padding = text.iter().rev().take_while(|byte| pads && **byte == b' ').count();
    let text = &text[..text.len() - padding];
    if collation.starts_with("gb") {
        let mut text = String::from_utf8_lossy(text).into_owned();
        if collation.ends_with("_ci") {
            text.make_ascii_uppercase();
        }
        return encoding_rs::GB18030.encode(&text).0.into_owned();
    }
    if !collation.ends_with("_ci") {
        return text.to_vec();
    }
    let mut key = Vec::with_capacity(text.len() * 2);
    for letter in String::from_utf8_lossy(text).chars() {
        let mut upper = letter.to_uppercase();
        let weight = if upper.len() == 1 { upper.next().unwrap_or(letter) } else { letter };
        key.extend(weight.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes()));
    }
    key
}

/// Whether the sort key of a string column loses something, so that the row's value must hold the column too.
pub fn needs_restored_data(collation: &str, is_varchar: bool) -> bool {
    match collation {
        "binary" | "utf8mb4_0900_bin" => false,
        "ascii_bin" | "latin1_bin" | "utf8_bin" | "utf8mb4_bin" => is_varchar,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sort_keys_lose_padding_and_case() {
        assert_eq!(sort_key("binary", b"a "), b"a ");
        assert_eq!(sort_key("utf8mb4_bin", b"a "), b"a");
        assert_eq!(sort_key("utf8mb4_general_ci", b"aB "), b"\0A\0B");
        assert_eq!(sort_key("gbk_bin", "中".as_bytes()), b"\xd6\xd0");
    }
}
