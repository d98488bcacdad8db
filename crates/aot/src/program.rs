//! Scalar programs as statements, with each integer in the narrowest type that is exact.

use rushlight_kernel::program::{Binary, Instruction, Opcode, Register};
use rushlight_kernel::{DType, Map, Program};
use rushlight_render::{Dialect, Pattern};

use crate::Operand;
use crate::address::Address;
use crate::cost::Cost;
use crate::idioms::Idiom;
use crate::interval::Interval;
use crate::language::{Failure, Language};
use crate::writer::Writer;

/// A variable of the source.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub dtype: DType,
    pub interval: Interval,
}

/// The statements of a program that differ from element to element, and its results.
pub struct Body<'a> {
    inputs: &'a [Operand],
    statements: Vec<Statement>,
    pub results: Vec<Value>,
}

#[derive(Clone)]
enum Statement {
    Text(String),
    /// Declares a variable as the element of the input with this number.
    Load(Value, usize),
    /// Declares a variable as the address of the counter with this number.
    Count(Value, usize),
}

impl Body<'_> {
    /// The loads of the `chosen` inputs, which several elements may share, and the rest.
    pub fn split(&self, chosen: impl Fn(usize) -> bool) -> (Self, Self) {
        let is_chosen = |step: &Statement| matches!(step, Statement::Load(_, i) if chosen(*i));
        let (loads, rest) = self.statements.iter().cloned().partition(is_chosen);
        let body =
            |statements| Self { inputs: self.inputs, statements, results: self.results.clone() };
        (body(loads), body(rest))
    }

    pub fn cost(&self) -> Cost {
        // About half of the statements are conversions, or join a neighbour in one instruction.
        Cost::straight(self.statements.len().div_ceil(2) + self.results.len())
    }
}

impl Writer<'_> {
    /// Writes the statements of `map` that are the same for every element, and gives the rest.
    /// `product` is input 0, if given, and `inputs` are the others.
    pub fn program<'a>(
        &mut self,
        map: &Map,
        product: Option<&Value>,
        inputs: &'a [Operand],
    ) -> Body<'a> {
        let program = map.program.expand_calls(|_| true);
        let skipped = usize::from(product.is_some());
        let mut intervals = Vec::new();
        let mut idioms = Vec::new();
        for (register, step) in program.instructions.iter().enumerate() {
            idioms.push(Idiom::find(&program, &intervals, register));
            let settled = idioms[register].as_ref().and_then(Idiom::interval);
            intervals.push(match (step.opcode, product) {
                (Opcode::Input(0), Some(product)) => product.interval,
                (Opcode::Input(i), _) => self.interval_of(&inputs[i - skipped]),
                (Opcode::Counter(i), _) => Interval::new(0, map.counters[i].extent() as i128),
                (Opcode::Constant(bits), _) if step.dtype == DType::I64 => {
                    Interval::around([(bits as i64).into()])
                }
                _ => settled.unwrap_or_else(|| Interval::after(step, &intervals)),
            });
        }
        let typed = Typed { language: self.language, program: &program, intervals, idioms };
        let needed = typed.needed();

        let mut body = Body { inputs, statements: Vec::new(), results: Vec::new() };
        let mut fixed = Vec::<bool>::new();
        // With no element, there may be nothing to load.
        let hoists = inputs.iter().all(|input| input.spec.layout.numel() > 0);
        for (register, step) in program.instructions.iter().enumerate() {
            let value = typed.value(register);
            let declared = |expression: &str| {
                Statement::Text(self.language.declare(&value.name, value.dtype, expression))
            };
            let (statement, is_fixed) = match (step.opcode, product) {
                (Opcode::Input(0), Some(product)) => {
                    let sum = self.language.convert(&product.name, product.dtype, value.dtype);
                    (declared(&sum), false)
                }
                (Opcode::Input(i), _) => {
                    let is_scalar = inputs[i - skipped].stored().spec.layout.numel() == 1;
                    (Statement::Load(value, i - skipped), is_scalar)
                }
                (Opcode::Counter(i), _) => (Statement::Count(value, i), false),
                _ => (declared(&typed.expression(register)), step.args().all(|arg| fixed[arg])),
            };
            fixed.push(hoists && is_fixed);
            if !needed[register] {
                continue;
            }
            for statement in typed.guard(step).into_iter().chain([statement]) {
                if fixed[register] {
                    let start = |input: &Operand| Address::constant(input.spec.layout.offset);
                    self.statement(&statement, inputs, &Vec::from_iter(inputs.iter().map(start)));
                } else {
                    body.statements.push(statement);
                }
            }
        }
        body.results = program.outputs.iter().map(|&output| typed.value(output)).collect();
        body
    }

    /// Writes `body` for one element. `at` has an address for each input and then each counter.
    pub fn run(&mut self, body: &Body, at: &[Address]) {
        for statement in &body.statements {
            self.statement(statement, body.inputs, at);
        }
    }

    /// Runs `body` and stores its results. `at` starts with an address for each output.
    pub fn finish(&mut self, body: &Body, outputs: &[Operand], at: &[Address]) {
        self.run(body, &at[outputs.len()..]);
        for ((output, at), result) in outputs.iter().zip(at).zip(&body.results) {
            self.store(output, at, &result.name, result.dtype);
        }
    }

    fn statement(&mut self, statement: &Statement, inputs: &[Operand], at: &[Address]) {
        match statement {
            Statement::Text(text) => self.line(text),
            Statement::Load(value, i) => self.load(&value.name, value.dtype, &inputs[*i], &at[*i]),
            Statement::Count(value, i) => {
                let count = format!("as_integer({})", at[inputs.len() + i]);
                let count = self.language.convert(&count, DType::I64, value.dtype);
                self.declare(&value.name, value.dtype, &count);
            }
        }
    }

    fn interval_of(&self, operand: &Operand) -> Interval {
        let dtype = operand.spec.dtype;
        if dtype.widened() == DType::I64
            && let Some(values) = self.constants.values(&operand.stored())
        {
            return Interval::around(values.iter().map(|value| value.to_i64().into()));
        }
        Interval::of(dtype)
    }
}

/// A program, and what is known of each of its registers.
struct Typed<'a> {
    language: Language<'a>,
    program: &'a Program,
    intervals: Vec<Interval>,
    idioms: Vec<Option<Idiom>>,
}

impl Typed<'_> {
    /// For each register, whether the results need it once the idioms have taken their share.
    fn needed(&self) -> Vec<bool> {
        let mut needed = vec![false; self.intervals.len()];
        for &output in &self.program.outputs {
            needed[output] = true;
        }
        for (register, step) in self.program.instructions.iter().enumerate().rev() {
            match &self.idioms[register] {
                _ if !needed[register] => {}
                Some(idiom) => idiom.args.iter().for_each(|&arg| needed[arg] = true),
                None => step.args().for_each(|arg| needed[arg] = true),
            }
        }
        needed
    }

    fn value(&self, register: Register) -> Value {
        let interval = self.intervals[register];
        let dtype = match self.program.instructions[register].dtype {
            DType::I64 => interval.holder(),
            other => other,
        };
        Value { name: format!("r{register}"), dtype, interval }
    }

    fn as_type(&self, register: Register, dtype: DType) -> String {
        let value = self.value(register);
        self.language.convert(&value.name, value.dtype, dtype)
    }

    /// The check before an integer division.
    fn guard(&self, step: &Instruction) -> Option<Statement> {
        let divides = matches!(step.opcode, Opcode::Binary(Binary::Div | Binary::Rem));
        (divides && step.dtype == DType::I64).then(|| {
            let fail = self.language.fail(Failure::DivisionByZero);
            Statement::Text(format!("if (r{} == 0) {{ {fail} }}", step.arg(1)))
        })
    }

    /// The value of an instruction that is no input or counter.
    fn expression(&self, register: Register) -> String {
        let step = &self.program.instructions[register];
        let held = self.value(register).dtype;
        if let Some(constant) = step.constant() {
            return self.language.literal(constant, held);
        }
        if let Some(idiom) = &self.idioms[register] {
            return self.language.convert(&idiom.expression(), DType::I32, held);
        }
        if let Opcode::Cast(to) = step.opcode {
            return self.language.convert(&self.as_type(step.arg(0), to), to, held);
        }
        let dtype = self.computed_in(register);
        let pattern = self.pattern(step, dtype);
        let text = step.args().enumerate().fold(pattern.into_owned(), |text, (i, arg)| {
            let is_condition = step.opcode == Opcode::Select && i == 0;
            let argument = self.as_type(arg, if is_condition { DType::Bool } else { dtype });
            text.replace(&format!("{{{i}}}"), &argument)
        });
        if step.dtype == DType::I64 && dtype != held {
            return self.language.convert(&format!("({text})"), dtype, held);
        }
        text
    }

    /// The type to which an instruction's arguments are converted.
    fn computed_in(&self, register: Register) -> DType {
        let step = &self.program.instructions[register];
        let last = step.args().last().expect("an instruction with arguments");
        let dtype = self.program.instructions[last].dtype;
        let is_narrow = |register: Register| self.intervals[register].fits(DType::I32);
        let has_narrow_form = match step.opcode {
            Opcode::Binary(Binary::Pow | Binary::Shl | Binary::Threefry) => false,
            Opcode::Binary(Binary::Shr) => {
                self.intervals[last].least >= 0 && self.intervals[last].greatest < 32
            }
            _ => true,
        };
        if dtype == DType::I64 && has_narrow_form && step.args().chain([register]).all(is_narrow) {
            return DType::I32;
        }
        dtype
    }

    fn pattern(&self, step: &Instruction, dtype: DType) -> Pattern {
        let is_number = |register: Register| {
            let constant = self.program.instructions[register].constant();
            constant.is_some_and(|constant| !constant.to_f64().is_nan())
        };
        // A bound that is no NaN needs one comparison, and each is a call where floats are soft.
        let bounded = dtype.is_floating_point() && step.args().last().is_some_and(is_number);
        match step.opcode {
            Opcode::Binary(Binary::Max) if bounded => {
                format!("at_least_{dtype}({{0}}, {{1}})").into()
            }
            Opcode::Binary(Binary::Min) if bounded => {
                format!("at_most_{dtype}({{0}}, {{1}})").into()
            }
            Opcode::Unary(op) => self.language.unary(op, dtype),
            Opcode::Binary(op) => self.language.binary(op, dtype),
            Opcode::Select => self.language.select(dtype),
            other => unreachable!("{other:?} has no pattern"),
        }
    }
}
