//! One launch of one kernel. Its source is the files in `kernels/` around a few generated lines,
//! which say only what changes the code: dtypes, ranks, widths and programs. Sizes and strides
//! are arguments, so a new shape seldom means a new compilation.

use std::fmt::Display;

use rushlight_kernel::{DType, Error, Result};

use super::dialect::stored;
use super::fields::Fields;
use super::{Command, Planner};

/// The size of a block, unless a kernel says otherwise.
pub const THREADS: usize = 256;

/// The named files of `kernels/`, joined.
macro_rules! files {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../kernels/", $name, ".cu"))),+)
    };
}

/// Starts the kernel whose body is the last of the named files.
macro_rules! kernel {
    ($planner:expr, $($shared:literal +)? [$name:literal]) => {
        $planner.kernel($name, $crate::plan::kernel::files!($($shared,)? $name))
    };
}
pub(super) use {files, kernel};

/// All that decides a kernel's machine code.
#[derive(Clone, Debug)]
pub struct KernelSource {
    pub name: &'static str,
    pub threads: usize,
    pub wide: bool,
    pub generated: String,
    body: &'static str,
}

impl KernelSource {
    pub fn entry_point(&self) -> String {
        format!("rushlight_{}", self.name)
    }

    /// Tells kernels apart, more cheaply than the whole text would.
    pub fn key(&self) -> (&'static str, bool, String) {
        (self.name, self.wide, self.generated.clone())
    }

    pub fn text(&self) -> String {
        let Self { threads, generated, body, .. } = self;
        let name = self.entry_point();
        let index = if self.wide { "long long" } else { "int" };
        let prelude = files!("types", "hardware", "scalar", "memory", "combine");
        format!(
            "#define NAME {name}\nconstexpr int THREADS = {threads};\nusing idx = {index};\n\
            {prelude}\n{generated}\n{body}"
        )
    }
}

pub struct Kernel {
    pub source: KernelSource,
    /// The struct `Args`.
    pub args: Fields,
    /// Generated code that needs `Args`, and so follows it.
    pub functions: String,
    pub blocks: u32,
    pub shared_bytes: usize,
}

impl Kernel {
    pub fn constant(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.source.generated += &format!("constexpr auto {name} = {value};\n");
        self
    }

    pub fn width(&mut self, width: usize) -> &mut Self {
        self.constant("WIDTH", width)
    }

    pub fn alias(&mut self, name: &str, dtype: DType) -> &mut Self {
        self.source.generated += &format!("using {name} = {};\n", stored(dtype));
        self
    }
}

impl Planner<'_> {
    pub(super) fn kernel(&self, name: &'static str, body: &'static str) -> Kernel {
        let wide = self.wide;
        let generated = String::new();
        let source = KernelSource { name, threads: THREADS, wide, generated, body };
        let mut args = Fields::new(wide);
        args.state();
        Kernel { source, args, functions: String::new(), blocks: 0, shared_bytes: 0 }
    }

    /// Adds a kernel that needs this many threads.
    pub(super) fn launch(&mut self, mut kernel: Kernel, threads: usize) -> Result<()> {
        let name = kernel.source.name;
        let blocks = threads.div_ceil(kernel.source.threads);
        let limits = [
            (blocks, i32::MAX as usize, "blocks of threads"),
            (kernel.args.size(), self.target.argument_bytes, "bytes of arguments"),
            (kernel.shared_bytes, self.target.shared_bytes, "bytes of shared memory"),
        ];
        if let Some((needed, limit, what)) = limits.iter().find(|(needed, most, _)| needed > most) {
            let text = format!("this {name} needs {needed} {what}, and the GPU allows {limit}");
            return Err(Error::Unsupported(text));
        }
        if blocks > 0 {
            kernel.blocks = blocks as u32;
            kernel.source.generated += &kernel.args.definition("Args");
            kernel.source.generated += &std::mem::take(&mut kernel.functions);
            self.plan.steps.push(Command::Kernel(kernel));
        }
        Ok(())
    }
}
