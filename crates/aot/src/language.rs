//! What Rust and C spell differently. Blocks, `if`, `while` and assignment they spell alike, and
//! each has a template that gives the same names to the same helpers.

use rushlight_kernel::program::{Binary, Unary};
use rushlight_kernel::{DType, Scalar, Stored};
use rushlight_render::{Dialect, Pattern, math};

use crate::source::Parameter;

#[derive(Clone, Copy)]
pub enum Language<'a> {
    Rust,
    /// With the prefix of its macros.
    C(&'a str),
}

use Language::{C, Rust};

#[derive(Clone, Copy)]
pub enum Failure {
    IndexOutOfRange,
    DivisionByZero,
}

impl Language<'_> {
    pub fn type_name(self, dtype: DType) -> &'static str {
        match (self, Stored::of(dtype)) {
            (_, Stored::F16 | Stored::BF16) => unreachable!("half types are not exported"),
            (Rust, _) | (C(_), Stored::Bool) => dtype.name(),
            (C(_), Stored::U8) => "uint8_t",
            (C(_), Stored::I32) => "int32_t",
            (C(_), Stored::I64) => "int64_t",
            (C(_), Stored::F32) => "float",
            (C(_), Stored::F64) => "double",
        }
    }

    /// How many of a Cortex-M's the compiler lets a tile have. Rust keeps a frame pointer, and
    /// counts a loop's turns apart from its pointers.
    pub fn integer_registers(self) -> usize {
        match self {
            Rust => 12,
            C(_) => 14,
        }
    }

    /// Declares a variable of `dtype`, or else of the type of addresses.
    pub fn variable(self, name: &str, dtype: Option<DType>, value: &str) -> String {
        let kind = dtype.map(|dtype| self.type_name(dtype));
        match self {
            Rust => format!("let mut {name}: {} = {value};", kind.unwrap_or("usize")),
            C(_) => format!("{} {name} = {value};", kind.unwrap_or("size_t")),
        }
    }

    pub fn count(self, name: &str, end: usize) -> String {
        self.range(name, "0", &end.to_string())
    }

    pub fn range(self, name: &str, first: &str, end: &str) -> String {
        match self {
            Rust => format!("for {name} in {first}..{end} as usize {{"),
            C(_) => format!("for (size_t {name} = {first}; {name} < {end}; {name}++) {{"),
        }
    }

    /// The end of a list of parameters, with a comma before each.
    pub fn parameters(self, parameters: &[Parameter]) -> String {
        let declare = |parameter: &Parameter| {
            let name = &parameter.name;
            let spec = parameter.spec;
            let kind = self.type_name(spec.dtype);
            let len = spec.layout.numel();
            let size = if len > 0 { len.to_string() } else { String::new() };
            match self {
                Rust if parameter.is_result() => format!(", {name}: &mut [{kind}; {len}]"),
                Rust => format!(", {name}: &[{kind}; {len}]"),
                C(_) if parameter.is_result() => format!(", {kind} {name}[{size}]"),
                C(_) => format!(", const {kind} {name}[{size}]"),
            }
        };
        parameters.iter().map(declare).collect()
    }

    /// The head of a step's function. One that `stays_apart` is never inlined.
    pub fn step(self, name: &str, parameters: &[Parameter], stays_apart: bool) -> String {
        let parameters = self.parameters(parameters);
        match self {
            Rust => format!(
                "{}pub fn {name}(arena: &mut Arena{parameters}) -> core::result::Result<(), Error> \
                 {{\n    use {{libm::*, support::*}};",
                if stays_apart { "#[inline(never)]\n" } else { "" }
            ),
            C(_) => format!(
                "{}static Status {name}(unsigned char *arena{parameters}) {{",
                if stays_apart { "APART " } else { "" }
            ),
        }
    }

    pub fn succeed(self) -> String {
        match self {
            Rust => "Ok(())".into(),
            C(prefix) => format!("return {prefix}_OK;"),
        }
    }

    pub fn fail(self, failure: Failure) -> String {
        match (self, failure) {
            (Rust, Failure::IndexOutOfRange) => "return Err(Error::IndexOutOfRange);".into(),
            (Rust, Failure::DivisionByZero) => "return Err(Error::DivisionByZero);".into(),
            (C(prefix), Failure::IndexOutOfRange) => format!("return {prefix}_INDEX_OUT_OF_RANGE;"),
            (C(prefix), Failure::DivisionByZero) => format!("return {prefix}_DIVISION_BY_ZERO;"),
        }
    }

    /// `value`, a name or a call, as [`Scalar::cast`] would convert it.
    pub fn convert(self, value: &str, from: DType, to: DType) -> String {
        let name = self.type_name(to);
        let truncates = from.is_floating_point() && to <= DType::I64;
        match self {
            _ if from == to => value.into(),
            _ if to == DType::Bool => format!("({value} != {})", self.literal(0.into(), from)),
            Rust if truncates => format!("(saturate_{from}({value}) as {name})"),
            Rust if from == DType::Bool => format!("({value} as i64 as {name})"),
            Rust => format!("({value} as {name})"),
            C(_) if truncates => format!("({name})saturate_{from}({value})"),
            C(_) => format!("({name}){value}"),
        }
    }
}

impl Dialect for Language<'_> {
    fn declare(&self, name: &str, dtype: DType, value: &str) -> String {
        match self {
            Rust => format!("let {name}: {dtype} = {value};"),
            C(_) => format!("const {} {name} = {value};", self.type_name(dtype)),
        }
    }

    fn literal(&self, value: Scalar, dtype: DType) -> String {
        let x = value.to_f64();
        let n = value.to_i64();
        let sign = if x < 0.0 { "-" } else { "" };
        match (self, Stored::of(dtype)) {
            (_, Stored::Bool) => value.to_bool().to_string(),
            (C(_), Stored::I64) if n == i64::MIN => "INT64_MIN".into(),
            (_, Stored::U8 | Stored::I32 | Stored::I64) => n.to_string(),
            (Rust, _) if x.is_nan() => format!("{dtype}::NAN"),
            (C(_), _) if x.is_nan() => "NAN".into(),
            (Rust, _) if x.is_infinite() => format!("{sign}{dtype}::INFINITY"),
            (C(_), _) if x.is_infinite() => format!("{sign}INFINITY"),
            // The shortest digits that read back as the same number.
            (Rust, Stored::F32) => format!("{:?}", x as f32),
            (C(_), Stored::F32) => format!("{:?}f", x as f32),
            (_, Stored::F64) => format!("{x:?}"),
            (_, Stored::F16 | Stored::BF16) => unreachable!("half types are not exported"),
        }
    }

    fn cast(&self, from: DType, to: DType) -> Pattern {
        self.convert(&self.convert("{0}", from, to), to, to.widened()).into()
    }

    fn unary(&self, op: Unary, dtype: DType) -> Pattern {
        match (op, dtype, self) {
            (Unary::Not, DType::I32 | DType::I64, C(_)) => "~{0}".into(),
            (Unary::Not, ..) => "!{0}".into(),
            (Unary::Neg, DType::I64, _) => "subtract(0, {0})".into(),
            (Unary::Neg, ..) => "-{0}".into(),
            (Unary::Abs, DType::I64, _) => "maximum_i64({0}, subtract(0, {0}))".into(),
            (Unary::Abs, DType::I32, _) => "maximum_i32({0}, -{0})".into(),
            (Unary::Abs, ..) => math("fabs", dtype, "{0}"),
            (Unary::Relu, ..) => {
                format!("at_least_{dtype}({{0}}, {})", self.literal(0.into(), dtype)).into()
            }
            (Unary::Round, ..) => math("rint", dtype, "{0}"),
            // The libm crate gives a number for some arguments under 1.
            (Unary::Acosh, _, Rust) => {
                math("acosh", dtype, &format!("if {{0}} < 1.0 {{ {dtype}::NAN }} else {{ {{0}} }}"))
            }
            _ => math(&format!("{op:?}").to_lowercase(), dtype, "{0}"),
        }
    }

    fn binary(&self, op: Binary, dtype: DType) -> Pattern {
        // Integers are only computed in 32 bits where they cannot overflow.
        let integer = dtype == DType::I64;
        Pattern::Borrowed(match op {
            Binary::Add if integer => "add({0}, {1})",
            Binary::Sub if integer => "subtract({0}, {1})",
            Binary::Mul if integer => "multiply({0}, {1})",
            Binary::Div if integer => "divide({0}, {1})",
            Binary::Rem if integer => "left_over({0}, {1})",
            Binary::Pow if integer => "power({0}, {1})",
            Binary::Add => "{0} + {1}",
            Binary::Sub => "{0} - {1}",
            Binary::Mul => "{0} * {1}",
            Binary::Div => "{0} / {1}",
            Binary::Rem if dtype == DType::I32 => "{0} % {1}",
            Binary::Rem => return math("fmod", dtype, "{0}, {1}"),
            Binary::Pow => return math("pow", dtype, "{0}, {1}"),
            Binary::Atan2 => return math("atan2", dtype, "{0}, {1}"),
            Binary::Max => return format!("maximum_{dtype}({{0}}, {{1}})").into(),
            Binary::Min => return format!("minimum_{dtype}({{0}}, {{1}})").into(),
            Binary::Lt => "{0} < {1}",
            Binary::Le => "{0} <= {1}",
            Binary::Eq => "{0} == {1}",
            Binary::Ne => "{0} != {1}",
            Binary::And => "{0} & {1}",
            Binary::Or => "{0} | {1}",
            Binary::Xor => "{0} ^ {1}",
            Binary::Shl => "shift_left({0}, {1})",
            Binary::Shr => "{0} >> ({1} & 63)",
            Binary::Threefry => "threefry({0}, {1})",
        })
    }

    fn select(&self, _: DType) -> Pattern {
        match self {
            Rust => "if {0} { {1} } else { {2} }".into(),
            C(_) => "{0} ? {1} : {2}".into(),
        }
    }
}
