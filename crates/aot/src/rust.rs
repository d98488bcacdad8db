//! A module as one file of safe Rust.

use crate::language::Language;
use crate::{Function, Module, kernels};

const TEMPLATE: &str = include_str!("../templates/plan.rs");
/// Generated code is written for a compiler, and should not bury its user's own warnings.
const ALLOW: &str = "#[allow(unused, clippy::all, clippy::pedantic)]";

impl Module {
    /// The source, for `include!`. It needs `core` and the `libm` crate.
    pub fn rust(&self) -> String {
        let mut text = format!(
            "// The plan `{}`, exported by Rushlight {}.\n\n\
             /// The size of the arena that a [`Plan`] needs.\n\
             pub const ARENA_BYTES: usize = {};\n\n{TEMPLATE}\n{ALLOW}\nimpl Plan<'_> {{\n",
            self.name,
            env!("CARGO_PKG_VERSION"),
            self.arena
        );
        text += &self.functions.iter().map(method).collect::<Vec<_>>().join("\n");
        text += &format!("}}\n\n{}", bytes("IMAGE", &self.image));
        for (i, constant) in self.constants.iter().enumerate() {
            text += &bytes(&format!("CONSTANT_{i}"), constant);
        }
        text
    }
}

fn method(function: &Function) -> String {
    let parameters = function.parameters().map(|(name, spec, written)| {
        let borrow = if written { "&mut " } else { "&" };
        format!(", {name}: {borrow}[{}; {}]", spec.dtype, spec.layout.numel())
    });
    format!(
        "    /// {}\n    pub fn {}(&mut self{}) -> core::result::Result<(), Error> {{\n        \
         use {{libm::*, support::*}};\n        let arena = &mut self.arena[..];\n{}        \
         Ok(())\n    }}\n",
        function.describe(),
        function.name,
        parameters.collect::<String>(),
        kernels::body(function, Language::Rust, 2)
    )
}

/// A string literal, which compiles far faster than a list.
fn bytes(name: &str, bytes: &[u8]) -> String {
    let line = |bytes: &[u8]| {
        format!("\\\n    {}", bytes.iter().map(|b| format!("\\x{b:02x}")).collect::<String>())
    };
    let lines: String = bytes.chunks(24).map(line).collect();
    format!("{ALLOW}\nstatic {name}: [u8; {}] = *b\"{lines}\";\n", bytes.len())
}
