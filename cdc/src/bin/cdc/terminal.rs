//! Results and questions on stdout, notices on stderr, answers from stdin.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

/// Ends the question before a step that can lose data, in TiCDC's words.
pub(crate) const AT_OWN_RISK: &str =
    "Confirm that you know what this command will do and use it at your own risk [Y/N]";
/// What a shell reports for a program that SIGPIPE has ended.
const BROKEN_PIPE: u8 = 141;

/// Ends a command with nothing more to say.
#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error("the answer was no")]
    Declined,
    #[error("nobody reads the output")]
    Unread,
}

/// Prints a command's error as TiCDC would, and returns the exit code.
pub(crate) fn report(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    match error.downcast_ref() {
        Some(Ended::Declined) => ExitCode::SUCCESS,
        Some(Ended::Unread) => BROKEN_PIPE.into(),
        None => {
            // It can quote the upstream's names and statements.
            format!("Error: {error:#}").lines().map(plain).for_each(notice);
            ExitCode::FAILURE
        }
    }
}

/// Writes `text` and a line feed.
pub(crate) fn say(text: impl Display) -> Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Ended::Unread.into()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub(crate) fn say_json(value: &impl Serialize) -> Result<()> {
    say(indented(&serde_json::to_string(value)?))
}

pub(crate) fn notice(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Whether the next word on stdin is `y`.
pub(crate) fn ask(question: impl Display) -> Result<bool> {
    say(question)?;
    let bytes = io::stdin().lock().bytes().map_while(io::Result::ok);
    let word = bytes.skip_while(u8::is_ascii_whitespace).take_while(|byte| !byte.is_ascii_whitespace());
    let word: Vec<_> = word.take(2).collect();
    if word.is_empty() {
        say("Received invalid input: EOF, abort the command.")?;
    }
    Ok(word.eq_ignore_ascii_case(b"y"))
}

/// Goes on if the answer is yes. Otherwise says `farewell`, and ends the command without an error.
pub(crate) fn confirm(question: impl Display, farewell: impl Display) -> Result<()> {
    if ask(question)? { Ok(()) } else { say(farewell).and(Err(Ended::Declined.into())) }
}

/// Text from the upstream, such as a name or a statement, on one line and with no command for the terminal in it.
pub(crate) fn plain(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Indents by two spaces. Unlike a round trip through `Value`, it keeps the server's order of fields.
fn indented(json: &str) -> String {
    let (mut out, mut depth, mut is_quoted, mut is_escaped) = (String::new(), 0_usize, false, false);
    let mut previous = ' ';
    for c in json.chars() {
        if is_quoted {
            (is_quoted, is_escaped) = (is_escaped || c != '"', !is_escaped && c == '\\');
        } else if c.is_ascii_whitespace() {
            continue;
        } else {
            let (has_opened, closes) = (matches!(previous, '{' | '['), matches!(c, '}' | ']'));
            depth = (depth + usize::from(has_opened)).saturating_sub(usize::from(closes));
            if has_opened != closes || previous == ',' {
                out.push('\n');
                out.extend(std::iter::repeat_n("  ", depth));
            } else if previous == ':' {
                out.push(' ');
            }
            (previous, is_quoted) = (c, c == '"');
        }
        out.push(c);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indents_as_serde_does() {
        let value = serde_json::json!({
            "a": [], "b": {}, "c": [[1, u64::MAX], {"d": null}], "e": "{[ ,: \\\" \\", "f": [{}], "": "",
        });
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        assert_eq!(indented(&value.to_string()), pretty);
        assert_eq!(indented(&pretty), pretty);
    }

    #[test]
    fn keeps_the_order_of_fields() {
        assert_eq!(indented(r#"{"z":1,"a":2}"#), "{\n  \"z\": 1,\n  \"a\": 2\n}");
    }

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(plain("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
