//! Finds a formula in a program. A pattern is itself a program, whose inputs stand for any values.

use rushlight_kernel::Program;
use rushlight_kernel::program::{MAX_ARGS, Opcode, Register};
use smallvec::SmallVec;

/// The registers of a program that stand for a pattern's inputs.
pub(super) type Arguments = SmallVec<[Register; MAX_ARGS]>;

/// The first of `patterns` whose result `program` computes in `register`.
pub(super) fn find<T: Copy>(
    patterns: &[(T, Program)],
    program: &Program,
    register: Register,
) -> Option<(T, Arguments)> {
    patterns.iter().find_map(|(name, pattern)| {
        let mut matcher = Matcher { pattern, program, arguments: [None; MAX_ARGS] };
        let fits = matcher.fits(pattern.outputs[0], register);
        fits.then(|| (*name, matcher.arguments.into_iter().flatten().collect()))
    })
}

struct Matcher<'a> {
    pattern: &'a Program,
    program: &'a Program,
    arguments: [Option<Register>; MAX_ARGS],
}

impl Matcher<'_> {
    /// Whether the program computes `found` as the pattern does `wanted`.
    fn fits(&mut self, wanted: Register, found: Register) -> bool {
        let model = &self.pattern.instructions[wanted];
        let instruction = &self.program.instructions[found];
        if model.dtype != instruction.dtype {
            return false;
        }
        if let Opcode::Input(number) = model.opcode {
            return *self.arguments[number].get_or_insert(found) == found;
        }
        model.opcode == instruction.opcode
            && model.args().zip(instruction.args()).all(|(wanted, found)| self.fits(wanted, found))
    }
}
