//! `cdc completion`.

use anyhow::Result;

use crate::terminal::say;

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
    pub(crate) fn print(self, mut program: clap::Command) -> Result<()> {
        let shell = match self.shell {
            Shell::Bash => clap_complete::Shell::Bash,
            Shell::Fish => clap_complete::Shell::Fish,
            Shell::Zsh => clap_complete::Shell::Zsh,
        };
        // It would panic on a closed stdout.
        let (name, mut script) = (program.get_name().to_owned(), Vec::new());
        clap_complete::generate(shell, &mut program, name, &mut script);
        say(String::from_utf8(script)?.trim_end())
    }
}
