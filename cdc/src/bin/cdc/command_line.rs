//! Reads the command line as leniently as TiCDC does.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Command, FromArgMatches};

/// If there is nothing to run, says why and returns the exit code. After a mistake that is 1, as in TiCDC, or the one
/// that `usage_codes` has for the command.
pub(crate) fn parse<T: FromArgMatches>(program: Command, usage_codes: &[(&str, u8)]) -> Result<T, ExitCode> {
    let arguments = commands_first(&program, std::env::args_os());
    let own_code = arguments.get(1).and_then(|command| usage_codes.iter().find(|(name, _)| command == name));
    let failure = own_code.map_or(ExitCode::FAILURE, |(_, code)| ExitCode::from(*code));
    let parsed = program.try_get_matches_from(arguments).and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| usage(error, failure))
}

/// A flag may stand before the command that it belongs to, as in `cdc cli changefeed -c ID pause`.
fn commands_first(root: &Command, mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut words, mut flags, mut command) = (Vec::from_iter(arguments.next()), Vec::new(), root);
    let mut above = Vec::new();
    while command.has_subcommands()
        && let Some(argument) = arguments.next()
    {
        if let Some(next) = command.find_subcommand(&argument) {
            above.push(std::mem::replace(&mut command, next));
            words.push(argument);
        } else if argument.as_encoded_bytes().starts_with(b"-") {
            // The commands that have been passed by do not count: `--wait` takes a value only in `verify`.
            let in_reach = |flag: &&str| takes_value(command, flag) || above.iter().any(|it| has_option(it, flag));
            let value = argument.to_str().filter(in_reach).and_then(|_| arguments.next());
            flags.extend([argument].into_iter().chain(value));
        } else {
            flags.push(argument);
            break;
        }
    }
    words.into_iter().chain(flags).chain(arguments).collect()
}

/// Whether `flag` takes the next argument, here or in any command below.
fn takes_value(command: &Command, flag: &str) -> bool {
    has_option(command, flag) || command.get_subcommands().any(|below| takes_value(below, flag))
}

fn has_option(command: &Command, flag: &str) -> bool {
    let is_it = |arg: &Arg| {
        arg.get_long().is_some_and(|long| flag == format!("--{long}"))
            || arg.get_short().is_some_and(|short| flag == format!("-{short}"))
    };
    command.get_arguments().any(|arg| is_it(arg) && arg.get_action().takes_values() && !arg.is_require_equals_set())
}

/// Prints the help, or what is wrong with the command line.
fn usage(mut error: clap::Error, failure: ExitCode) -> ExitCode {
    // A slip can leave a sink URI where a flag or another value should be.
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind).filter(|text| text.to_string().contains("://")) {
            error.insert(kind, ContextValue::String(tiderace_sink::mask_uri(text)));
            error.remove(ContextKind::Suggested);
        }
    }
    if error.print().is_err() || error.use_stderr() { failure } else { ExitCode::SUCCESS }
}
