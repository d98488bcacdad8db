//! One step of a tile's sums: a row of the window, at one place in the depth.
//!
//! Each column of the input is loaded once, and multiplied into every pixel of the tile whose window
//! holds it. A weight is loaded when it is first needed, and stays until its last use.

use std::collections::BTreeMap;
use std::ops::Range;

use rushlight_kernel::DType;

use super::{Product, last};
use crate::cost::Cost;

/// The bytes that a Thumb-2 load can reach from its pointer.
pub const REACH: usize = 4096;
/// The bytes in a word, which two paired multiply-adds take.
pub const QUAD: usize = 4;

/// Of the FPU's 32, leaving two for the compiler.
const FLOAT_REGISTERS: usize = 30;
/// Each f64 or i64 takes two.
const WIDE_REGISTERS: usize = 6;

/// Along what the four bytes of a word run, if words are loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quads {
    None,
    Depth,
    Taps,
}

/// A load from the input, and what it is multiplied into.
pub struct Read {
    /// From the first tap of the tile's first pixel.
    pub column: usize,
    pub is_quad: bool,
    /// For a word of taps, how many bytes lie before the row starts, or if negative, past its end.
    pub overhang: isize,
    /// Each a tap, and a pixel of the tile.
    pub uses: Vec<(usize, usize)>,
}

pub struct Block {
    pub reads: Vec<Read>,
    pub pixels: usize,
    pub channels: usize,
}

impl Block {
    /// For a tile of these `pixels` of a row, by so many `channels`.
    pub fn new(product: &Product, quads: Quads, pixels: Range<usize>, channels: usize) -> Self {
        let axis = product.axes()[1];
        let origin = axis.slide.position(pixels.start, 0);
        let mut reads = BTreeMap::new();
        let mut tap = 0;
        while tap < axis.taps {
            let width = if quads == Quads::Taps && tap + QUAD <= axis.taps { QUAD } else { 1 };
            let is_quad = quads == Quads::Depth || width == QUAD;
            for pixel in pixels.clone() {
                let at = axis.slide.position(pixel, tap);
                let overhang = at.clamp(0, axis.len.saturating_sub(width) as isize) - at;
                if overhang.unsigned_abs() < width && axis.len > 0 {
                    let column = (at - origin) as usize;
                    let new = Read { column, is_quad, overhang, uses: Vec::new() };
                    let read = reads.entry((column, is_quad)).or_insert(new);
                    read.uses.push((tap, pixel - pixels.start));
                }
            }
            tap += width;
        }
        Self { reads: reads.into_values().collect(), pixels: pixels.len(), channels }
    }

    pub fn cost(&self, product: &Product) -> Cost {
        let subtracts = product.zero.is_some_and(|zero| zero > 0);
        let mut is_loaded = vec![false; product.axes()[1].taps];
        let mut instructions = 0;
        for read in &self.reads {
            // A word is widened to two pairs, and taking off the zero point is then free.
            let (load, multiply) = if read.is_quad { (3, 2) } else { (1, 1) };
            instructions += load + usize::from(subtracts && !read.is_quad);
            instructions += 2 * usize::from(read.overhang != 0);
            for &(tap, _) in &read.uses {
                let is_new = !std::mem::replace(&mut is_loaded[tap], true);
                instructions += self.channels * (multiply + if is_new { load } else { 0 });
            }
        }
        Cost::straight(instructions)
    }

    /// Whether the sums, the operands and the pointers all stay in registers.
    pub fn fits_registers(&self, product: &Product, integer_registers: usize) -> bool {
        let values = self.pixels * self.channels + self.operands_held(product);
        match product.sum_dtype() {
            DType::F32 => values <= FLOAT_REGISTERS,
            DType::I32 => {
                let pointers = self.spans(product).map(|span| span.div_ceil(REACH).max(1));
                let is_paired = self.reads.iter().any(|read| read.is_quad);
                let zero = usize::from(is_paired && product.zero > Some(0));
                values + pointers[0] + pointers[1] + zero <= integer_registers
            }
            _ => values <= WIDE_REGISTERS,
        }
    }

    /// The most registers that inputs and weights take at once.
    fn operands_held(&self, product: &Product) -> usize {
        let mut uses = vec![0; product.axes()[1].taps];
        for (tap, _) in self.reads.iter().flat_map(|read| &read.uses) {
            uses[*tap] += 1;
        }
        let mut left = uses.clone();
        let mut held = 0;
        let mut most = 0;
        for read in &self.reads {
            let width = if read.is_quad { 2 } else { 1 };
            for &(tap, _) in &read.uses {
                // A weight with one use is dropped before the next channel's is loaded.
                let weights = width * if uses[tap] == 1 { 1 } else { self.channels };
                if left[tap] == uses[tap] {
                    held += weights;
                }
                most = most.max(held + width);
                left[tap] -= 1;
                if left[tap] == 0 {
                    held -= weights;
                }
            }
        }
        most
    }

    /// How many elements of the input and of the weight lie between the first and the last read.
    pub fn spans(&self, product: &Product) -> [usize; 2] {
        let [first, final_read] = [self.reads.first(), self.reads.last()];
        let columns = first.zip(final_read).map_or(0, |(first, last)| last.column - first.column);
        let ([.., taps], [channel, .., tap]) = last::<4>(&product.weight);
        let weights = (self.channels - 1) * channel.unsigned_abs()
            + taps.saturating_sub(1) * tap.unsigned_abs();
        [columns * last::<1>(&product.x).1[0].unsigned_abs(), weights]
    }
}
