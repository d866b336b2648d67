//! Equality with an ASCII string under the collations of the Unicode Collation Algorithm.
//!
//! That needs no weights, only the characters that weigh the same as some ASCII text. The two files list them, by
//! hexadecimal code: `C0-C5=a` gives each the text `a`, and `FF41-FF5A+a` counts up from it. `␣` is a space.

use std::collections::HashMap;
use std::sync::LazyLock;

type Forms = HashMap<char, Vec<u8>>;

static AI_CI: LazyLock<Forms> = LazyLock::new(|| read(include_str!("0900_ai_ci.txt")));
static UNICODE_CI: LazyLock<Forms> = LazyLock::new(|| read(include_str!("unicode_ci.txt")));

/// Stands for a character that equals no ASCII text.
const OTHER: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Uca {
    /// `unicode_ci`, which pads with spaces.
    V400,
    /// `0900_ai_ci`, which does not.
    V900,
}

impl Uca {
    /// One of the two has to be ASCII.
    pub(super) fn are_equal(self, left: &[u8], right: &[u8]) -> bool {
        match self {
            Self::V400 => {
                super::collation::compare_padded(fold(&UNICODE_CI, left), fold(&UNICODE_CI, right), b' ').is_eq()
            }
            Self::V900 => fold(&AI_CI, left).eq(fold(&AI_CI, right)),
        }
    }
}

fn fold(forms: &Forms, text: &[u8]) -> impl Iterator<Item = u8> {
    let characters = text
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().first().map(|_| char::REPLACEMENT_CHARACTER)));
    characters.flat_map(|character| {
        let form = if character.is_ascii_graphic() { None } else { forms.get(&character) };
        let own = if character.is_ascii() { character.to_ascii_lowercase() as u8 } else { OTHER };
        form.into_iter().flatten().copied().chain(form.is_none().then_some(own))
    })
}

fn read(list: &str) -> Forms {
    let run = |entry: &str| {
        let (codes, rest) = entry.split_at(entry.find(['=', '+'])?);
        let (first, last) = codes.split_once('-').unwrap_or((codes, codes));
        let [first, last] = [first, last].map(|code| u32::from_str_radix(code, 16).ok().and_then(char::from_u32));
        let (step, text) = (usize::from(rest.starts_with('+')), rest[1..].replace('␣', " "));
        let form = move |nth: usize| text.bytes().map(|byte| byte + (nth * step) as u8).collect();
        Some((first?..=last?).enumerate().map(move |(nth, character)| (character, form(nth))))
    };
    list.split_whitespace().filter_map(run).flatten().collect()
}
