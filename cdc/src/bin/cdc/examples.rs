//! Puts the examples of `examples.txt` below each command's help.

use clap::Command;

/// Paragraphs of a comment and a command line.
const EXAMPLES: &str = include_str!("examples.txt");
/// A command that has others below it shows the first example of this many of them.
const SAMPLED_COMMANDS: usize = 5;

pub(crate) fn added_to(program: Command) -> Command {
    let name = program.get_name().to_owned();
    add(program, &name)
}

/// `path` is what is typed to run `command`.
fn add(command: Command, path: &str) -> Command {
    let below = |command: &Command| format!("{path} {}", command.get_name());
    let examples: Vec<_> = if command.has_subcommands() {
        command.get_subcommands().filter_map(|it| examples_of(below(it)).next()).take(SAMPLED_COMMANDS).collect()
    } else {
        examples_of(path.to_owned()).collect()
    };
    let (notes, style) = (command.get_after_help(), command.get_styles().get_header());
    let mut text = notes.map(|notes| format!("{notes}\n\n")).unwrap_or_default();
    let examples: Vec<_> = examples.iter().map(|example| format!("  {}", example.replace('\n', "\n  "))).collect();
    text += &format!("{style}Examples:{style:#}\n{}", examples.join("\n\n"));
    command.after_help(text).mut_subcommands(|command| {
        let path = below(&command);
        add(command, &path)
    })
}

fn examples_of(path: String) -> impl Iterator<Item = &'static str> {
    let runs_it = move |line: &str| line.strip_prefix(&path).is_some_and(|it| it.is_empty() || it.starts_with(' '));
    EXAMPLES.trim_end().split("\n\n").filter(move |example| example.lines().any(&runs_it))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Cli;

    fn helps(command: &mut Command) -> Vec<(String, String)> {
        let own = (command.get_name().to_owned(), command.render_help().to_string());
        let below = command.get_subcommands_mut().filter(|it| !it.is_hide_set() && it.get_name() != "help");
        below.flat_map(helps).chain([own]).collect()
    }

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES.split("\n\n") {
            // A shell joins continued lines first. `shlex` would make an empty word of the backslash.
            let words = shlex::split(&example.replace("\\\n", "")).unwrap();
            let words = words.into_iter().take_while(|word| word != ">");
            Cli::try_parse_from(words).map(drop).unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
    }

    #[test]
    fn every_command_shows_an_example_and_every_example_is_shown() {
        let helps = helps(&mut added_to(Cli::command()));
        for (name, help) in &helps {
            assert!(help.contains("\nExamples:\n  # "), "{name} has no example:\n{help}");
        }
        for line in EXAMPLES.lines() {
            assert!(helps.iter().any(|(_, help)| help.contains(line)), "no help shows {line}");
        }
    }

    #[test]
    fn a_command_keeps_its_notes_and_shows_only_its_own_examples() {
        let (_, help) = helps(&mut added_to(Cli::command())).into_iter().find(|(name, _)| name == "verify").unwrap();
        let (notes, examples) = help.split_once("Examples:").unwrap();
        assert!(notes.contains("Exits with 0"), "{help}");
        assert_eq!(examples.matches("  cdc ").count(), examples.matches("  cdc verify ").count(), "{help}");
    }
}
