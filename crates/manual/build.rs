//! Makes a doctest of each Rust block in the manual, named for its page and line.
//!
//! A git host would show rustdoc's hidden lines, so the pages have none. Instead, a block with no
//! `main` becomes the body of one that has the prelude. Every block runs in an empty folder.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const OPENING: &str = "fn main() -> rushlight::Result<()> {
let empty_folder = tempfile::tempdir()?;
std::env::set_current_dir(&empty_folder)?;
{";
// Windows cannot remove the current folder.
const CLOSING: &str = "}
Ok(std::env::set_current_dir(std::env::temp_dir())?)
}";

fn main() -> Result<(), Box<dyn Error>> {
    let readme = "../../README.md";
    let docs = "../../docs";
    println!("cargo::rerun-if-changed={readme}\ncargo::rerun-if-changed={docs}");
    let mut pages = vec![readme.into()];
    for entry in fs::read_dir(docs)? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension() == Some("md".as_ref())));
    }

    let mut tests = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        for (line, doc) in doctests(&fs::read_to_string(&page)?) {
            writeln!(tests, "#[doc = {doc:?}] mod {name}_line_{line} {{}}")?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("blocks.rs"), tests)?)
}

/// Each Rust block as a whole program between its fences, with the number of its first line.
fn doctests(page: &str) -> Vec<(usize, String)> {
    let mut lines = (1..).zip(page.lines().map(str::trim_start));
    let mut found = Vec::new();
    while let Some((number, fence)) = lines.find(|(_, line)| line.starts_with("```rust")) {
        let code = lines.by_ref().map(|(_, line)| line).take_while(|line| *line != "```");
        let code = Vec::from_iter(code).join("\n");
        let body = if code.contains("fn main(") {
            let run = "pub fn run() -> rushlight::Result<()> { main() }";
            format!("mod program {{\n{code}\n{run}\n}}\nprogram::run()?;")
        } else {
            format!("use rushlight::prelude::*;\n{{\n{code}\n}}")
        };
        let program = [OPENING, &body, CLOSING].join("\n");
        found.push((number, format!("{fence}\n{program}\n```")));
    }
    found
}
