//! Rules about the text of tracked files.
//!
//! This file is checked too, so it spells what it looks for in pieces.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::workspace;

const ENCODERS: &str = "testbed/src/encode/";
/// Top-level directories that differ from one machine to the next.
const PRIVATE_ROOTS: [&str; 4] = ["home", "root", "Users", "work"];
const POSTPONEMENTS: [&str; 3] = [concat!("TO", "DO"), concat!("FIX", "ME"), concat!("#[", "ignore")];

pub(super) struct File {
    pub(super) path: String,
    pub(super) text: String,
}

pub(super) async fn load(root: &Path) -> Result<Vec<File>> {
    let mut git = Command::new("git");
    let paths = workspace::output(git.args(["ls-files", "-z"]).current_dir(root)).await?;
    let mut files = Vec::new();
    // A link to a folder, whose files are listed too.
    for path in paths.split_terminator('\0').filter(|path| !root.join(path).is_dir()) {
        let bytes = match fs::read(root.join(path)) {
            // Deleted, and not yet staged.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            bytes => bytes.with_context(|| format!("cannot read {path}"))?,
        };
        files.push(File { path: path.to_owned(), text: String::from_utf8_lossy(&bytes).into() });
    }
    Ok(files)
}

/// The testbed is a judge only while its encoders cannot share a mistake with the product. They may
/// use the types at the root of `common`, such as ids, but none of its modules and no other crate.
pub(super) fn shared_codecs(files: &[File]) -> Vec<String> {
    let encoders = || files.iter().filter(|file| file.path.starts_with(ENCODERS));
    if encoders().next().is_none() {
        return vec![format!("{ENCODERS} holds no file")];
    }
    let mut violations = Vec::new();
    for File { path, text } in encoders() {
        for (at, _) in text.match_indices("tiderace") {
            if !names_only_root_types(&text[at..]) {
                let line = text[..at].matches('\n').count() + 1;
                let rest = text[at..].lines().next().unwrap_or_default();
                violations.push(format!("{path}:{line}: {rest}"));
            }
        }
    }
    violations
}

fn names_only_root_types(path: &str) -> bool {
    let is_type = |name: &str| name.starts_with(|first: char| first.is_ascii_uppercase());
    let Some(rest) = path.strip_prefix("tiderace_common::") else { return false };
    match rest.strip_prefix('{').and_then(|group| group.split_once('}')) {
        Some((group, _)) => group.split(',').map(str::trim).all(|n| n.is_empty() || is_type(n)),
        None => is_type(rest),
    }
}

pub(super) fn machine_paths(files: &[File]) -> Vec<String> {
    let roots = PRIVATE_ROOTS.map(|root| format!("/{root}/"));
    let continues_a_path = |before: &str| before.ends_with(|c: char| c.is_alphanumeric() || c == '.');
    lines_where(files, |line| {
        let mut found = roots.iter().flat_map(|root| line.match_indices(root));
        found.any(|(at, _)| !continues_a_path(&line[..at]))
    })
}

pub(super) fn postponed_work(files: &[File]) -> Vec<String> {
    lines_where(files, |line| POSTPONEMENTS.iter().any(|marker| line.contains(marker)))
}

fn lines_where(files: &[File], offends: impl Fn(&str) -> bool) -> Vec<String> {
    let mut violations = Vec::new();
    for File { path, text } in files {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| offends(line));
        violations.extend(lines.map(|(number, line)| format!("{path}:{number}: {:.100}", line.trim())));
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, text: &str) -> [File; 1] {
        [File { path: path.to_owned(), text: text.to_owned() }]
    }

    #[test]
    fn encoders_may_share_ids_but_no_codec() {
        let check = |text| shared_codecs(&file("testbed/src/encode/row.rs", text)).len();
        assert_eq!(check("use tiderace_common::TableId;"), 0);
        assert_eq!(check("use tiderace_common::{\n    TableId,\n    Ts,\n};"), 0);
        assert_eq!(check("tiderace_common::codec::record_key(1)"), 1);
        assert_eq!(check("use tiderace_common::{\n    Ts,\n    value::Decimal,\n};"), 1);
        assert_eq!(check("use tiderace_common as product;"), 1);
        assert_eq!(check("use tiderace_common::*;"), 1);
        assert_eq!(check("use tiderace_tikv::Reader;"), 1);
    }

    #[test]
    fn moving_the_encoders_does_not_switch_their_rule_off() {
        assert_eq!(shared_codecs(&file("testbed/src/elsewhere.rs", "")).len(), 1);
    }

    #[test]
    fn only_absolute_paths_belong_to_a_machine() {
        let check = |before: &str| machine_paths(&file("a.md", &format!("\n{before}/{}/x", "home")));
        assert_eq!(check("cd "), [concat!("a.md:2: cd /ho", "me/x")]);
        assert_eq!(check("file://").len(), 1);
        assert_eq!(check("https://example.com").len(), 0);
        assert_eq!(check("..").len(), 0);
    }

    #[test]
    fn markers_of_postponed_work_are_found() {
        let text = concat!("// TO", "DO: later\nlet ignore = 1;\n#[", "ignore = \"slow\"]");
        assert_eq!(postponed_work(&file("a.rs", text)).len(), 2);
    }
}
