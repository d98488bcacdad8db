//! `rushlight completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use rushlight::Result;
use serde_json::json;

use crate::Arguments;
use crate::output::Output;

pub fn run(shell: Shell, output: Output) -> Result<()> {
    // Given standard output itself, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rushlight", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.line(json!({ "script": script }), script.trim_end())
}
