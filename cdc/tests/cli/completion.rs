//! `cdc completion`.

use std::process::Command;

const CDC: &str = env!("CARGO_BIN_EXE_cdc");

/// Loads the script, and calls the function that it registers as bash does at a Tab after the arguments.
const TAB: &str = r#"
    eval "$("$0" completion bash)"
    [[ $(complete -p cdc) =~ -F\ ([^ ]+) ]] || exit 1
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    "${BASH_REMATCH[1]}" cdc "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
    echo "${COMPREPLY[@]}"
"#;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn bash_completes_commands_flags_and_values() {
    for (typed, expected) in [
        ("cdc pl", "playground"),
        ("cdc run --sink", "--sink-uri"),
        ("cdc cli changefeed move-", "move-table move-split-table"),
        ("cdc cli --server a:1 changefeed move-table --target", "--target-node-id"),
        ("cdc cli unsafe resolve-lock --pa", "--password"),
        ("cdc completion z", "zsh"),
    ] {
        let offered = output(Command::new("bash").args(["-c", TAB, CDC]).args(typed.split(' ')));
        assert_eq!(offered.trim_end(), expected, "{typed}");
    }
}

#[test]
fn other_shells_get_their_own_scripts() {
    for (shell, mark) in [("fish", "complete -c cdc "), ("zsh", "#compdef cdc\n")] {
        let script = output(Command::new(CDC).args(["completion", shell]));
        assert!(script.contains(mark) && script.contains("sink-uri"), "{script}");
    }
}
