//! `cdc completion`.

use anyhow::Result;
use clap::builder::StyledStr;
use clap::{Arg, Command};

use crate::terminal::say;

/// Fish's test for any of the words that follow it on the command line.
const FISH_HAS_SEEN: &str = "__fish_seen_subcommand_from";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that is to load the script.
    shell: Shell,
}

/// Our own list, so that it does not change with `clap_complete`'s.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

impl Args {
    pub(crate) fn print(self, program: Command) -> Result<()> {
        let script = match self.shell {
            Shell::Bash => generated(clap_complete::Shell::Bash, program)?,
            Shell::Fish => fish(program),
            Shell::Zsh => generated(clap_complete::Shell::Zsh, program)?,
        };
        say(script.trim_end())
    }
}

fn generated(shell: clap_complete::Shell, mut program: Command) -> Result<String> {
    // It would panic on a closed stdout.
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut program, name, &mut script);
    Ok(String::from_utf8(script)?)
}

/// `clap_complete`'s script ends two commands deep, and so has no flag of `cdc cli changefeed create` and its like.
fn fish(program: Command) -> String {
    let mut program = program.disable_help_subcommand(true);
    // This hands the global flags down.
    program.build();
    let complete = format!("complete -c {}", program.get_name());
    let rules = fish_rules(&program, &[]).into_iter().map(|rule| format!("{complete} {rule}\n"));
    format!("{complete} -f\n{}", rules.collect::<String>())
}

/// The rules for `command` and those below it. `path` is the words that lead to it.
fn fish_rules(command: &Command, path: &[&str]) -> Vec<String> {
    let below: Vec<_> = command.get_subcommands().filter(|it| !it.is_hide_set()).collect();
    let mut tests: Vec<_> = path.iter().map(|word| format!("{FISH_HAS_SEEN} {word}")).collect();
    if !below.is_empty() {
        let names: Vec<_> = below.iter().map(|it| it.get_name()).collect();
        tests.push(format!("not {FISH_HAS_SEEN} {}", names.join(" ")));
    }
    let rule = |offer: String, help: Option<&StyledStr>| {
        let help = help.map(ToString::to_string).unwrap_or_default().replace('\\', r"\\").replace('\'', r"\'");
        format!("-n '{}' {offer} -d '{help}'", tests.join("; and "))
    };
    let arguments = command.get_arguments().filter(|it| !it.is_hide_set());
    let mut rules: Vec<_> = arguments.map(|it| rule(fish_offer(it), it.get_help())).collect();
    for next in below {
        rules.push(rule(format!("-a {}", next.get_name()), next.get_about()));
        rules.extend(fish_rules(next, &[path, &[next.get_name()]].concat()));
    }
    rules
}

fn fish_offer(argument: &Arg) -> String {
    let Some(long) = argument.get_long() else {
        let values: Vec<_> = argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        return format!("-a '{}'", values.join(" "));
    };
    let short = argument.get_short().map(|short| format!(" -s {short}")).unwrap_or_default();
    // A switch takes a value only after `=`.
    let takes_next = argument.get_action().takes_values() && !argument.is_require_equals_set();
    format!("-l {long}{short}{}", if takes_next { " -r -F" } else { "" })
}
