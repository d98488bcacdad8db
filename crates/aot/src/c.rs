//! A module as a header and a source file of C11.

use crate::language::Language;
use crate::{ALIGNMENT, Function, Module};

impl Module {
    /// The header, to be saved as the module's name and `.h`.
    pub fn c_header(&self) -> String {
        let declare = |f: &Function| format!("/* {} */\n{};\n\n", f.describe(), self.signature(f));
        let functions: String = self.functions.iter().map(declare).collect();
        self.fill(include_str!("../templates/plan.h")).replace("/* @functions */\n", &functions)
    }

    /// The source. It needs `memcpy`, `memset` and whatever it uses of `math.h`.
    pub fn c_source(&self) -> String {
        let prefix = self.name.to_uppercase();
        let source = self.source(Language::C(&prefix));
        let mut data = array("IMAGE", &self.image);
        for (name, bytes) in source.constants.used() {
            data += &array(&name, bytes);
        }
        let mut text =
            self.fill(include_str!("../templates/plan.c")).replace("/* @data */\n", &data);
        text += &source.steps;
        for (function, calls) in self.functions.iter().zip(&source.calls) {
            let needed = function.parameters().into_iter().filter(|p| p.spec.layout.numel() > 0);
            let missing: String = needed.map(|given| format!(" || !{}", given.name)).collect();
            let call = |call| format!("    if (status == {prefix}_OK) status = {call};\n");
            text += &format!(
                "\n{} {{\n    if (!plan || !plan->arena{missing}) return {prefix}_NULL_POINTER;\n    \
                 unsigned char *const arena = plan->arena;\n    Status status = {prefix}_OK;\n\
                 {}    return status;\n}}\n",
                self.signature(function),
                calls.iter().map(call).collect::<String>()
            );
        }
        text
    }

    fn fill(&self, template: &str) -> String {
        (template.replace("@name", &self.name).replace("@NAME", &self.name.to_uppercase()))
            .replace("@version", env!("CARGO_PKG_VERSION"))
            .replace("@arena", &self.arena_bytes().to_string())
            .replace("@used", &self.arena.to_string())
            .replace("@alignment", &self.alignment().to_string())
            .replace("@image", &self.image.len().to_string())
    }

    fn signature(&self, function: &Function) -> String {
        let module = &self.name;
        let name = &function.name;
        let parameters = Language::C("").parameters(&function.parameters());
        format!("{module}_status {module}_{name}({module}_plan *plan{parameters})")
    }
}

fn array(name: &str, bytes: &[u8]) -> String {
    // C has no empty arrays.
    let bytes = if bytes.is_empty() { &[0] } else { bytes };
    let line = |bytes: &[u8]| {
        format!("\n    {}", bytes.iter().map(|byte| format!("{byte},")).collect::<String>())
    };
    let lines: String = bytes.chunks(24).map(line).collect();
    format!("static _Alignas({ALIGNMENT}) const unsigned char {name}[] = {{{lines}\n}};\n")
}
