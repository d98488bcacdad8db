//! The functions of a module in either language. Each step is a function of its own, so that the
//! compiler gives its loops all the registers, and the stack holds one step's variables at a time.

use rushlight_kernel::{Op, Spec};

use crate::constants::Constants;
use crate::cost::price_of_code;
use crate::language::Language;
use crate::product::Product;
use crate::writer::Writer;
use crate::{ALIGNMENT, Function, KernelCall, Module, Place};

/// An array that the caller passes.
pub struct Parameter<'a> {
    pub name: String,
    pub spec: &'a Spec,
    pub place: Place,
}

impl Parameter<'_> {
    pub fn is_result(&self) -> bool {
        matches!(self.place, Place::Result(_))
    }
}

/// The code of a module, less what is around it in one language.
pub struct ModuleCode<'a> {
    /// The definitions of all the steps.
    pub steps: String,
    /// For each function, the expressions that call its steps.
    pub calls: Vec<Vec<String>>,
    pub constants: Constants<'a>,
}

impl Module {
    /// The size of the arena to ask for, with room to align it.
    pub fn arena_bytes(&self) -> usize {
        // An arena is an array, which in C cannot be empty.
        (self.arena + self.alignment() - 1).max(1)
    }

    pub(crate) fn alignment(&self) -> usize {
        if self.arena > 0 { ALIGNMENT } else { 1 }
    }

    /// The flash that the constants and the variables' first values take.
    pub fn constant_bytes(&self) -> usize {
        let source = self.source(Language::Rust);
        let sizes = source.constants.used().map(|(_, bytes)| bytes.len());
        sizes.chain([self.image.len()]).map(|size| size.next_multiple_of(ALIGNMENT)).sum()
    }

    pub(crate) fn source<'a>(&'a self, language: Language<'a>) -> ModuleCode<'a> {
        let constants = Constants::new(&self.constants);
        let mut writer = Writer::new(language, constants);
        let mut numbers = 0..;
        let mut calls = Vec::new();
        for function in &self.functions {
            let products = function.steps.iter().filter_map(Product::of).flatten();
            writer.price = price_of_code(products.map(|product| product.work()).sum());
            let steps = function.steps.iter().zip(&mut numbers);
            calls.push(steps.map(|(step, number)| writer.define(function, step, number)).collect());
        }
        ModuleCode { steps: writer.text, calls, constants: writer.constants }
    }
}

impl Writer<'_> {
    /// Writes `step` as a function, and gives the expression that calls it.
    fn define(&mut self, function: &Function, step: &KernelCall, number: usize) -> String {
        let mut parameters = function.parameters();
        parameters.retain(|parameter| {
            step.inputs.iter().chain(&step.outputs).any(|operand| operand.place == parameter.place)
        });
        let name = format!("step{number}");
        self.text += "\n";
        self.line(format!("// {}: {}", step.origin, step.op.name()));
        let stays_apart = matches!(step.op, Op::Matmul(_) | Op::Named(_));
        self.block(self.language.step(&name, &parameters, stays_apart), |w| {
            w.step(step);
            w.line(w.language.succeed());
        });
        let names: String = parameters.iter().map(|given| format!(", {}", given.name)).collect();
        format!("{name}(arena{names})")
    }
}

impl Function {
    pub(crate) fn parameters(&self) -> Vec<Parameter<'_>> {
        let argument =
            |(i, spec)| Parameter { name: format!("argument{i}"), spec, place: Place::Argument(i) };
        let result =
            |(i, spec)| Parameter { name: format!("result{i}"), spec, place: Place::Result(i) };
        let arguments = self.arguments.iter().enumerate().map(argument);
        arguments.chain(self.results.iter().enumerate().map(result)).collect()
    }

    /// The shapes, which the flat arrays of a signature do not show.
    pub(crate) fn describe(&self) -> String {
        let list = |specs: &[Spec]| {
            let each = specs.iter().map(|spec| format!("`{}{:?}`", spec.dtype, spec.layout.shape));
            if specs.is_empty() { "nothing".into() } else { each.collect::<Vec<_>>().join(", ") }
        };
        format!("From {} to {}.", list(&self.arguments), list(&self.results))
    }
}
