//! One declaration for each instruction of a program, spelled by a table.

use std::borrow::Cow;

use rushlight_kernel::program::{Binary, Function, Opcode, Unary};
use rushlight_kernel::{DType, Program, Scalar};

/// An expression in which `{0}`, `{1}` and so on stand for the arguments. Arguments are always
/// plain names, so a pattern needs no brackets around them and may repeat them.
pub type Pattern = Cow<'static, str>;

/// A function of the C library, in the form for `dtype`.
pub fn math(name: &str, dtype: DType, arguments: &str) -> Pattern {
    format!("{name}{}({arguments})", if dtype == DType::F32 { "f" } else { "" }).into()
}

/// How a language spells each opcode. Every method is told the types involved, so the language
/// needs no overloads, and may stand in for a type that it lacks.
pub trait Dialect {
    /// The statement that gives `name`, of the widened `dtype`, its value.
    fn declare(&self, name: &str, dtype: DType, value: &str) -> String;

    /// A constant of the widened `dtype`.
    fn literal(&self, value: Scalar, dtype: DType) -> String;

    /// Converts the widened `from` to any dtype, and widens the result.
    fn cast(&self, from: DType, to: DType) -> Pattern;

    /// A function of one argument of `dtype`.
    fn unary(&self, op: Unary, dtype: DType) -> Pattern;

    /// A function of two arguments of `dtype`, which for a comparison is not the result's.
    fn binary(&self, op: Binary, dtype: DType) -> Pattern;

    /// `{1}` if `{0}` is true, or else `{2}`.
    fn select(&self, dtype: DType) -> Pattern;

    /// A function that the language has its own form of, for every float type or for none. The
    /// others are replaced by their definitions.
    fn call(&self, _function: Function, _dtype: DType) -> Option<Pattern> {
        None
    }
}

/// A rendered program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statements {
    /// One statement to a line. They declare `r0`, `r1` and so on.
    pub text: String,
    /// The name that holds each result, in its widened type.
    pub results: Vec<String>,
}

/// Renders `program`. `input` and `counter` give the expression, already widened, for each one
/// that the program reads.
pub fn statements(
    dialect: &dyn Dialect,
    program: &Program,
    input: impl Fn(usize) -> String,
    counter: impl Fn(usize) -> String,
) -> Statements {
    let program = program.expand_calls(|function| dialect.call(function, DType::F32).is_none());
    let name = |register: usize| format!("r{register}");
    let mut text = String::new();
    for (register, step) in program.instructions.iter().enumerate() {
        let argument = || program.instructions[step.arg(0)].dtype;
        let fill = |pattern: Pattern| {
            let holes = step.args().enumerate();
            holes.fold(pattern.into_owned(), |text, (i, arg)| {
                text.replace(&format!("{{{i}}}"), &name(arg))
            })
        };
        let value = match step.opcode {
            Opcode::Input(number) => input(number),
            Opcode::Counter(number) => counter(number),
            Opcode::Constant(_) => dialect.literal(step.constant().expect("a value"), step.dtype),
            Opcode::Cast(to) => fill(dialect.cast(argument(), to)),
            Opcode::Unary(op) => fill(dialect.unary(op, argument())),
            Opcode::Binary(op) => fill(dialect.binary(op, argument())),
            Opcode::Select => fill(dialect.select(step.dtype)),
            Opcode::Call(function) => {
                fill(dialect.call(function, step.dtype).expect("a form for every float type"))
            }
        };
        text += &dialect.declare(&name(register), step.dtype, &value);
        text.push('\n');
    }
    Statements { text, results: program.outputs.iter().map(|&output| name(output)).collect() }
}

#[cfg(test)]
mod tests {
    use rushlight_kernel::program::Builder;

    use super::*;

    struct Calls;

    impl Dialect for Calls {
        fn declare(&self, name: &str, dtype: DType, value: &str) -> String {
            format!("{dtype} {name} = {value};")
        }
        fn literal(&self, value: Scalar, _: DType) -> String {
            value.to_string()
        }
        fn cast(&self, from: DType, to: DType) -> Pattern {
            format!("{from}_to_{to}({{0}})").into()
        }
        fn unary(&self, op: Unary, _: DType) -> Pattern {
            format!("{op:?}({{0}})").into()
        }
        fn binary(&self, op: Binary, dtype: DType) -> Pattern {
            format!("{op:?}_{dtype}({{0}}, {{1}})").into()
        }
        fn select(&self, _: DType) -> Pattern {
            "select({2}, {1}, {0})".into()
        }
    }

    fn render(program: &Program) -> Statements {
        statements(&Calls, program, |i| format!("x{i}"), |i| format!("c{i}"))
    }

    #[test]
    fn each_opcode_is_told_the_type_of_its_arguments() {
        let builder = Builder::default();
        let x = builder.input(DType::F16);
        let i = builder.counter(0);
        let rendered = render(&builder.finish([x.lt(i).select(x, 2.5)]));
        let expected = "f32 r0 = x0;\ni64 r1 = c0;\nf32 r2 = i64_to_f32(r1);\n\
            bool r3 = Lt_f32(r0, r2);\nf32 r4 = 2.5;\nf32 r5 = select(r4, r0, r3);\n";
        assert_eq!((rendered.text.as_str(), rendered.results), (expected, vec!["r5".into()]));
    }

    #[test]
    fn functions_that_the_language_lacks_become_their_definitions() {
        let builder = Builder::default();
        let program = builder.finish([builder.input(DType::F32).silu()]);
        assert!(render(&program).text.contains("Exp("));
    }
}
