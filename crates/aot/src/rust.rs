//! A module as one file of safe Rust.

use crate::language::Language;
use crate::{Function, Module};

const TEMPLATE: &str = include_str!("../templates/plan.rs");
/// Generated code is written for a compiler, and should not bury its user's own warnings.
const ALLOW: &str = "#[allow(unused, clippy::all, clippy::pedantic)]";

impl Module {
    /// The source, for `include!`. It needs `core` and the `libm` crate.
    pub fn rust(&self) -> String {
        let source = self.source(Language::Rust);
        let mut text = format!(
            "// The plan `{}`, exported by Rushlight {}.\n\n\
             /// The size of the arena that a [`Plan`] needs, with room to align it.\n\
             pub const ARENA_BYTES: usize = {};\n\n{TEMPLATE}\n{ALLOW}\nimpl Plan<'_> {{\n",
            self.name,
            env!("CARGO_PKG_VERSION"),
            self.arena_bytes(),
        );
        let methods = self.functions.iter().zip(&source.calls).map(method);
        text += &methods.collect::<Vec<_>>().join("\n");
        text += &format!(
            "}}\n\nconst IMAGE: &[u8] = {};\n\n{ALLOW}\nmod steps {{\n\
             use super::*;\n\npub const ALIGNMENT: usize = {};\npub type Arena = [u8; {}];\n\n\
             #[repr(align({}))]\nstruct Aligned<T>(T);\n{}\n",
            literal(&self.image),
            self.alignment(),
            self.arena,
            crate::ALIGNMENT,
            source.steps
        );
        for (name, bytes) in source.constants.used() {
            let len = bytes.len();
            let bytes = literal(bytes);
            text += &format!(
                "static {name}: &[u8; {len}] = &ALIGNED_{name}.0;\n\
                 static ALIGNED_{name}: Aligned<[u8; {len}]> = Aligned(*{bytes});\n"
            );
        }
        text + "}\n"
    }
}

fn method((function, calls): (&Function, &Vec<String>)) -> String {
    let calls: String = calls.iter().map(|call| format!("        steps::{call}?;\n")).collect();
    format!(
        "    /// {}\n    pub fn {}(&mut self{}) -> core::result::Result<(), Error> {{\n        \
         let arena = &mut *self.arena;\n{calls}        Ok(())\n    }}\n",
        function.describe(),
        function.name,
        Language::Rust.parameters(&function.parameters()),
    )
}

/// A string, which compiles far faster than a list.
fn literal(bytes: &[u8]) -> String {
    let line = |bytes: &[u8]| {
        format!("\\\n    {}", bytes.iter().map(|b| format!("\\x{b:02x}")).collect::<String>())
    };
    format!("b\"{}\"", bytes.chunks(24).map(line).collect::<String>())
}
