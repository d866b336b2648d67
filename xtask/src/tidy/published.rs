//! Rules about the crates that are for others to use.

use std::path::Path;

use super::sources::File;
use crate::workspace::members::Package;

const DOCS_REQUIRED: &str = "#![deny(missing_docs)]";
/// What a program chooses for its whole process, and the words that choose it.
const PROCESS_WIDE: [(&str, &[&str]); 4] = [
    ("a subscriber", &["tracing_subscriber", "set_global_default", "set_logger", "set_boxed_logger"]),
    ("an allocator", &["global_allocator"]),
    ("a runtime", &["Runtime::new", "new_current_thread", "new_multi_thread", "tokio::main"]),
    ("a provider of cryptography", &["install_default"]),
];

pub(super) fn incomplete(packages: &[Package], files: &[File]) -> Vec<String> {
    let text = |path: &Path| files.iter().find(|file| Path::new(&file.path) == path).map(|file| &*file.text);
    let licence = text(Path::new("LICENSE"));
    let mut violations = Vec::new();
    for package in packages.iter().filter(|package| package.is_published) {
        let library = package.targets("lib").find_map(|library| text(&library.src_path)).unwrap_or_default();
        let parts = [
            ("README.md", text(&package.folder.join("README.md")).is_some()),
            ("the workspace's LICENSE", licence.is_some() && text(&package.folder.join("LICENSE")) == licence),
            ("an example", package.targets("example").any(|example| text(&example.src_path).is_some())),
            (DOCS_REQUIRED, library.lines().any(|line| line == DOCS_REQUIRED)),
        ];
        let missing = parts.iter().filter(|(_, is_there)| !is_there);
        violations.extend(missing.map(|(part, _)| format!("{} lacks {part}", package.name)));
    }
    violations
}

pub(super) fn process_wide(packages: &[Package], files: &[File]) -> Vec<String> {
    let is_library = |file: &&File| packages.iter().any(|package| is_in_library(Path::new(&file.path), package));
    let mut violations = Vec::new();
    for File { path, text } in files.iter().filter(is_library) {
        let code = text.split("\n#[cfg(test)]\nmod tests {").next().unwrap_or_default();
        for (number, line) in (1..).zip(code.lines()).filter(|(_, line)| !line.trim_start().starts_with("//")) {
            let found = PROCESS_WIDE.iter().filter(|(_, words)| words.iter().any(|word| line.contains(word)));
            violations.extend(found.map(|(what, _)| format!("{path}:{number}: installs {what}")));
        }
    }
    violations
}

fn is_in_library(path: &Path, package: &Package) -> bool {
    let Ok(within) = path.strip_prefix(package.folder.join("src")) else { return false };
    let is_program = within.starts_with("bin") || within == Path::new("main.rs");
    let is_test = within.iter().any(|part| part == "tests" || part == "tests.rs");
    package.is_published && within.extension().is_some_and(|extension| extension == "rs") && !is_program && !is_test
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::members::Target;

    fn packages(is_published: bool) -> [Package; 1] {
        let target = |(kind, path): (&str, &str)| Target {
            name: "a".to_owned(),
            kind: vec![kind.to_owned()],
            src_path: path.into(),
            required_features: Vec::new(),
        };
        let targets = [("lib", "a/src/lib.rs"), ("example", "a/examples/a.rs")].map(target).into();
        [Package { name: "a".to_owned(), folder: "a".into(), is_published, targets, ..Package::default() }]
    }

    fn files(files: &[(&str, &str)]) -> Vec<File> {
        files.iter().map(|&(path, text)| File { path: path.to_owned(), text: text.to_owned() }).collect()
    }

    #[test]
    fn each_missing_part_is_named() {
        let whole = [
            ("LICENSE", "Apache"),
            ("a/README.md", ""),
            ("a/LICENSE", "Apache"),
            ("a/examples/a.rs", ""),
            ("a/src/lib.rs", "//! A.\n#![deny(missing_docs)]\n"),
        ];
        let with = |at: usize, file| {
            let mut changed = whole;
            changed[at] = file;
            incomplete(&packages(true), &files(&changed))
        };
        assert!(incomplete(&packages(true), &files(&whole)).is_empty());
        assert_eq!(with(1, ("README.md", "")), ["a lacks README.md"]);
        assert_eq!(with(2, ("a/LICENSE", "MIT")), ["a lacks the workspace's LICENSE"]);
        assert_eq!(with(3, ("a/tests/a.rs", "")), ["a lacks an example"]);
        assert_eq!(with(4, ("a/src/lib.rs", "// #![deny(missing_docs)]")), ["a lacks #![deny(missing_docs)]"]);
        assert_eq!(incomplete(&packages(true), &[]).len(), 4);
        assert!(incomplete(&packages(false), &[]).is_empty());
    }

    #[test]
    fn only_a_librarys_own_code_may_not_choose_for_the_process() {
        let check = |path, text| process_wide(&packages(true), &files(&[(path, text)]));
        assert_eq!(check("a/src/b/c.rs", "\n#[global_allocator]"), ["a/src/b/c.rs:2: installs an allocator"]);
        assert_eq!(check("a/src/lib.rs", "tracing_subscriber::fmt().init();").len(), 1);
        assert_eq!(check("a/src/lib.rs", "\n#[cfg(test)]\nmod tests;\nBuilder::new_multi_thread()").len(), 1);
        assert_eq!(check("a/src/lib.rs", "\n#[cfg(test)]\nmod tests {\nRuntime::new()").len(), 0);
        assert_eq!(check("a/src/lib.rs", "//! # #[tokio::main]").len(), 0);
        for path in ["a/src/main.rs", "a/src/bin/a/log.rs", "a/src/b/tests.rs", "a/examples/a.rs", "b/src/lib.rs"] {
            assert_eq!(check(path, "#[tokio::main]").len(), 0, "{path}");
        }
    }
}
