//! A module as a header and a source file of C11.

use crate::language::Language;
use crate::{Function, Module, kernels};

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
        let mut data = bytes("IMAGE", &self.image);
        for (i, constant) in self.constants.iter().enumerate() {
            data += &bytes(&format!("CONSTANT_{i}"), constant);
        }
        let mut text =
            self.fill(include_str!("../templates/plan.c")).replace("/* @data */\n", &data);
        for function in &self.functions {
            let needed = function.parameters().filter(|(_, spec, _)| spec.layout.numel() > 0);
            let missing: String = needed.map(|(name, ..)| format!(" || !{name}")).collect();
            text += &format!(
                "\n{} {{\n    if (!plan || !plan->arena{missing}) return {prefix}_NULL_POINTER;\n    \
                 unsigned char *const arena = plan->arena;\n{}    return {prefix}_OK;\n}}\n",
                self.signature(function),
                kernels::body(function, Language::C(&prefix), 1)
            );
        }
        text
    }

    fn fill(&self, template: &str) -> String {
        (template.replace("@name", &self.name).replace("@NAME", &self.name.to_uppercase()))
            .replace("@version", env!("CARGO_PKG_VERSION"))
            .replace("@arena", &self.arena.to_string())
            .replace("@image", &self.image.len().to_string())
    }

    fn signature(&self, function: &Function) -> String {
        let parameters = function.parameters().map(|(name, spec, written)| {
            let kind = Language::C("").type_name(spec.dtype);
            let size = Some(spec.layout.numel()).filter(|&size| size > 0);
            let size = size.map(|size| size.to_string()).unwrap_or_default();
            format!(", {}{kind} {name}[{size}]", if written { "" } else { "const " })
        });
        let (module, name) = (&self.name, &function.name);
        let parameters: String = parameters.collect();
        format!("{module}_status {module}_{name}({module}_plan *plan{parameters})")
    }
}

fn bytes(name: &str, bytes: &[u8]) -> String {
    // C has no empty arrays.
    let bytes = if bytes.is_empty() { &[0] } else { bytes };
    let line = |bytes: &[u8]| {
        format!("\n    {}", bytes.iter().map(|byte| format!("{byte},")).collect::<String>())
    };
    let lines: String = bytes.chunks(24).map(line).collect();
    format!("static const unsigned char {name}[] = {{{lines}\n}};\n")
}
