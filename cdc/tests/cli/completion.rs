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
fn zsh_gets_its_own_script() {
    let script = output(Command::new(CDC).args(["completion", "zsh"]));
    assert!(script.starts_with("#compdef cdc\n") && script.contains("--target-node-id"), "{script}");
}

#[test]
fn fish_is_offered_the_flags_of_the_deepest_commands() {
    let script = output(Command::new(CDC).args(["completion", "fish"]));
    let script = script.replace("__fish_seen_subcommand_from", "seen");
    for rule in [
        "-n 'seen cli; and not seen changefeed capture tso unsafe' -a changefeed -d 'Manage changefeeds'",
        "-n 'seen cli; and seen changefeed; and seen create' -l changefeed-id -s c -r -F -d ",
        "-n 'seen cli; and seen changefeed; and seen create' -l no-confirm -d ",
        r"-n 'seen cli; and seen tso; and seen query' -l pd -r -F -d 'PD\'s client URLs",
        "-n 'seen completion' -a 'bash fish zsh' -d ",
    ] {
        assert!(script.contains(&format!("\ncomplete -c cdc {rule}")), "no {rule} in {script}");
    }
    assert!(!script.contains("sort-dir"), "a hidden flag is offered");
}
