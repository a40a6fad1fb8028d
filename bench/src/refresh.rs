//! Measures every table of a Markdown page again.
//!
//! Invariant: all between a line that quotes a `scripts/bench` command and the next end mark is
//! that command's output. The rest of the page is left as it is.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use argh::FromArgs;

const SCRIPT: &str = "scripts/bench";
const END: &str = "<!-- end -->";

/// Run each command that a page quotes on a line of its own, put its output below it, and draw the
/// page's chart. Run it from the project's root.
#[derive(FromArgs)]
#[argh(subcommand, name = "refresh")]
pub struct Refresh {
    /// the page (default docs/performance.md)
    #[argh(positional, default = "\"docs/performance.md\".into()")]
    page: PathBuf,
}

impl Refresh {
    pub fn run(self) -> Result<()> {
        let name = self.page.display();
        let old = fs::read_to_string(&self.page).with_context(|| format!("cannot read {name}"))?;
        let mut failed = Vec::new();
        let new = with_outputs(&old, |arguments| {
            let mut command = Command::new(SCRIPT);
            let output = command.args(arguments.split(' ')).stderr(Stdio::inherit()).output()?;
            failed.extend((!output.status.success()).then(|| arguments.to_owned()));
            let text = String::from_utf8(output.stdout)?;
            print!("{text}");
            Ok(text)
        })?;
        fs::write(&self.page, &new).with_context(|| format!("cannot write {name}"))?;
        fs::write(self.page.with_extension("svg"), crate::chart::draw(&new)?)?;
        ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
        Ok(())
    }
}

fn with_outputs(page: &str, mut run: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let mut pieces = page.split_inclusive(END).peekable();
    let mut new = String::new();
    while let Some(piece) = pieces.next_if(|piece| piece.ends_with(END)) {
        let opening = format!("\n`{SCRIPT} ");
        let quoted = piece.rmatch_indices(&opening).find_map(|(at, _)| {
            let arguments = piece[at + opening.len()..].lines().next()?.strip_suffix('`')?;
            Some((&piece[..at], arguments))
        });
        let (before, arguments) = quoted.with_context(|| format!("{END} follows no command"))?;
        new += &format!("{before}{opening}{arguments}`\n\n{}\n\n{END}", run(arguments)?.trim());
    }
    new.extend(pieces);
    Ok(new)
}

#[test]
fn only_the_output_of_commands_is_replaced() {
    let page = "Top\n`scripts/bench x` is prose.\n`scripts/bench a b`\nold\n<!-- end -->\nEnd\n";
    let new = with_outputs(page, |arguments| Ok(format!("| {arguments} |\n"))).unwrap();
    assert_eq!(new, page.replace("\nold\n", "\n\n| a b |\n\n"));
    assert!(with_outputs("Top\n<!-- end -->", |_| Ok(String::new())).is_err());
}
