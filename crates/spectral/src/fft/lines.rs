//! Reading the lines of an input of any strides.

use std::ops::Range;

use rushlight_cpu::routine::{Element, Input, Output};

/// Lines whose elements lie apart are gathered this many at a time, since their neighbours then
/// tend to share cache lines.
pub(super) const GATHERED: usize = 8;

/// The lines of an input.
pub(super) struct Lines<'a, T> {
    values: &'a [T],
    /// The size and stride of each dimension that counts lines, innermost first.
    outer: Vec<(usize, usize)>,
    /// The real numbers in a line.
    len: usize,
    step: usize,
    /// How far an imaginary part is from its real one, if there are any.
    imaginary: Option<usize>,
}

impl<'a, T: Element> Lines<'a, T> {
    pub fn new(input: Input<'a>, is_complex: bool, len: usize) -> Self {
        let along = input.shape().len() - 1 - usize::from(is_complex);
        let mut outer = Vec::<(usize, usize)>::new();
        for dim in (0..along).rev() {
            let size = input.shape()[dim];
            let stride = input.stride(dim);
            match outer.last_mut() {
                Some(inner) if inner.0 * inner.1 == stride => inner.0 *= size,
                _ if size == 1 => {}
                _ => outer.push((size, stride)),
            }
        }
        let imaginary = if is_complex { Some(input.stride(along + 1)) } else { None };
        Self { values: input.values(), outer, len, step: input.stride(along), imaginary }
    }

    pub fn count(&self) -> usize {
        self.outer.iter().map(|dim| dim.0).product()
    }

    fn start(&self, mut line: usize) -> usize {
        let mut start = 0;
        for &(size, stride) in &self.outer {
            start += line % size * stride;
            line /= size;
        }
        start
    }

    /// Whether the numbers of each line are adjacent.
    pub fn is_dense(&self) -> bool {
        matches!((self.step, self.imaginary), (1, None) | (2, Some(1)))
    }

    /// The numbers of some lines, if they follow each other in memory.
    fn run_of(&self, lines: &Range<usize>) -> Option<&'a [T]> {
        let adjacent =
            lines.len() == 1 || matches!(self.outer[..], [(_, apart)] if apart == self.len);
        if adjacent && self.is_dense() {
            return Some(&self.values[self.start(lines.start)..][..lines.len() * self.len]);
        }
        None
    }

    /// Copies some lines into `output`, one after another.
    pub fn copy<'o>(&self, lines: Range<usize>, output: &mut Output<'o>) -> &'o mut [T] {
        if let Some(run) = self.run_of(&lines) {
            return output.take_copy(run);
        }
        let copy = output.take::<T>(lines.len() * self.len);
        self.copy_to(lines, copy);
        copy
    }

    /// The numbers of some lines, where they lie or else in `spare`.
    pub fn read<'s>(&'s self, lines: Range<usize>, spare: &'s mut [T]) -> &'s [T] {
        self.run_of(&lines).unwrap_or_else(|| {
            let copy = &mut spare[..lines.len() * self.len];
            self.copy_to(lines, copy);
            copy
        })
    }

    /// Fills `copy` with some lines.
    pub fn copy_to(&self, lines: Range<usize>, copy: &mut [T]) {
        if let Some(run) = self.run_of(&lines) {
            return copy.copy_from_slice(run);
        }
        if self.is_dense() {
            for (line, to) in lines.zip(copy.chunks_exact_mut(self.len)) {
                to.copy_from_slice(&self.values[self.start(line)..][..self.len]);
            }
            return;
        }
        for (first, to) in lines.step_by(GATHERED).zip(copy.chunks_mut(GATHERED * self.len)) {
            let starts: [usize; GATHERED] = std::array::from_fn(|line| self.start(first + line));
            let starts = &starts[..to.len() / self.len];
            match self.imaginary {
                None => self.gather::<1>(starts, to.as_chunks_mut().0, |at| [self.values[at]]),
                Some(1) => self.gather::<2>(starts, to.as_chunks_mut().0, |at| {
                    *self.values[at..].first_chunk().expect("a pair")
                }),
                Some(apart) => self.gather::<2>(starts, to.as_chunks_mut().0, |at| {
                    [self.values[at], self.values[at + apart]]
                }),
            }
        }
    }

    /// Reads lines a square at a time, so that both sides use whole cache lines.
    fn gather<const N: usize>(
        &self,
        starts: &[usize],
        to: &mut [[T; N]],
        read: impl Fn(usize) -> [T; N],
    ) {
        let len = self.len / N;
        for first in (0..len).step_by(GATHERED) {
            let positions = first..len.min(first + GATHERED);
            for (&start, line) in starts.iter().zip(to.chunks_exact_mut(len)) {
                for (position, slot) in positions.clone().zip(&mut line[positions.clone()]) {
                    *slot = read(start + position * self.step);
                }
            }
        }
    }
}
