//! What the `wasm-bindgen` command does, always at the version that the page was compiled with.

use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let module = "target/wasm32-unknown-unknown/release/rushlight_browser.wasm";
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).remove_name_section(true);
    Ok(bindgen.generate("page/pkg")?)
}
