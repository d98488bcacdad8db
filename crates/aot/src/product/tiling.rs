//! The choice of a tile. Every size is known, so each tile that fits the registers is priced, in
//! each way of seeing the product, and the cheapest is taken.

use std::ops::Range;

use rushlight_kernel::DType;

use super::block::{Block, QUAD, Quads, REACH};
use super::{Product, last};
use crate::cost::{Cost, FEW_TERMS};

/// Larger tiles fit no registers, or gain under 2%.
const MOST_PIXELS: usize = 8;
pub const MOST_CHANNELS: usize = 8;
const MOST_UNROLLED: usize = 64;
/// Finding a tile's operands again after the inner loop has used every register, as GCC does it.
const TILE_INSTRUCTIONS: usize = 12;
/// Testing whether a row of the window is inside the input, averaged over the rows.
const GUARD_INSTRUCTIONS: usize = 2;
/// Finding a row of the window in each factor.
const ROW_INSTRUCTIONS: usize = 2;

/// With no FPU, each multiply-add is two calls and their moves.
const SOFT_FLOAT_GROWTH: usize = 4;

/// What a choice depends on, besides the product.
#[derive(Clone, Copy)]
pub struct Target {
    /// For one sum.
    pub epilogue: Cost,
    /// Of an instruction of code.
    pub price: usize,
    pub integer_registers: usize,
    /// Whether the loop over the depth may be unrolled at any price.
    pub unrolls: bool,
}

/// How a product is written.
pub struct Tiling {
    pub product: Product,
    pub quads: Quads,
    /// Between them they cover a row of the output.
    pub parts: Vec<Part>,
    cost: usize,
}

/// Tiles that share their code: those clear of the padding, or one at an edge, or a partial one.
pub struct Part {
    pub pixels: Range<usize>,
    pub channels: Range<usize>,
    pub block: Block,
    /// For the depth that is left when words have taken all they can.
    pub leftover: Block,
    /// The steps in one turn of the loop over the depth.
    pub unroll: usize,
    pub unrolls_rows: bool,
    cost: usize,
}

impl Tiling {
    /// The cheapest, for a chip that has paired multiply-adds or one that has not.
    pub fn best(product: &Product, is_paired: bool, target: Target) -> Self {
        let mut views = vec![product.in_one_row().unwrap_or_else(|| product.clone())];
        views.push(views[0].transposed());
        if target.unrolls {
            views.extend(product.with_depth_in_columns());
        }
        let [most_pixels, most_channels] =
            if product.is_slight() { [1, 1] } else { [MOST_PIXELS, MOST_CHANNELS] };
        let mut best: Option<Self> = None;
        for view in &views {
            let quads = if is_paired { view.quads() } else { Quads::None };
            for pixels in 1..=most_pixels.min(view.axes()[1].windows) {
                for channels in 1..=most_channels.min(view.channels()) {
                    let tiling = Self::new(view, quads, [pixels, channels], target);
                    let fits = tiling
                        .parts
                        .iter()
                        .all(|part| part.block.fits_registers(view, target.integer_registers));
                    if !fits && pixels * channels > 1 {
                        break;
                    }
                    if best.as_ref().is_none_or(|best| tiling.cost < best.cost) {
                        best = Some(tiling);
                    }
                }
            }
        }
        best.expect("a tile of one sum")
    }

    fn new(product: &Product, quads: Quads, [width, height]: [usize; 2], target: Target) -> Self {
        let axis = product.axes()[1];
        let all = product.channels();
        let interior = axis.interior();
        let whole = all - all % height;
        let mut parts = Vec::new();
        let mut start = 0;
        while start < axis.windows {
            let tile = start..axis.windows.min(start + width);
            let is_inside = interior.contains(&start) && start + width <= interior.end;
            let tiles = if is_inside { (interior.end - start) / width } else { 1 };
            let pixels = start..start + tiles * tile.len();
            for channels in [0..whole, whole..all].into_iter().filter(|range| !range.is_empty()) {
                let block =
                    |quads| Block::new(product, quads, tile.clone(), height.min(channels.len()));
                let leftover = block(Quads::None);
                let block = block(quads);
                let pixels = pixels.clone();
                let mut part = Part {
                    pixels,
                    channels,
                    block,
                    leftover,
                    unroll: 1,
                    unrolls_rows: false,
                    cost: 0,
                };
                part.choose_unrolling(product, quads, target);
                parts.push(part);
            }
            start = pixels.end;
        }
        let cost = parts.iter().map(|part| part.cost).fold(0, usize::saturating_add);
        Self { product: product.clone(), quads, parts, cost }
    }
}

impl Part {
    pub fn pixel_tiles(&self) -> usize {
        self.pixels.len() / self.block.pixels
    }

    pub fn channel_tiles(&self) -> usize {
        self.channels.len() / self.block.channels
    }

    fn choose_unrolling(&mut self, product: &Product, quads: Quads, target: Target) {
        let rows = product.axes()[0];
        let outer: usize = product.x.spec.layout.shape[..product.outer_rank()].iter().product();
        let runs = outer * rows.windows * self.pixel_tiles() * self.channel_tiles();
        let steps = product.depth() / quads.depth();
        let left = product.depth() % quads.depth();
        let step = self.block.cost(product);
        let leftover = self.leftover.cost(product);
        let row = |unroll: usize| {
            let turns = step.repeated(unroll).looped(steps / unroll);
            let rest = step.repeated(steps % unroll) + leftover.repeated(left);
            Cost::straight(ROW_INSTRUCTIONS) + turns + rest
        };
        let guard = Cost::straight(if rows.meets_padding() { GUARD_INSTRUCTIONS } else { 0 });
        let sums = self.block.pixels * self.block.channels;
        let around = Cost::straight(TILE_INSTRUCTIONS + self.block.channels + sums)
            + target.epilogue.repeated(sums);

        let growth = if product.zero.is_some() { 1 } else { SOFT_FLOAT_GROWTH };
        self.cost = usize::MAX;
        let most_unrolled = if target.unrolls { self.most_unrolled(product, quads) } else { 1 };
        for unroll in 1..=most_unrolled.min(steps).max(1) {
            let row = row(unroll);
            let ways = [(true, (row + guard).repeated(rows.taps)), (false, row.looped(rows.taps))];
            for (unrolls_rows, window) in ways {
                let cost = (around + window).longer(growth).total(runs, target.price);
                if cost < self.cost {
                    self.cost = cost;
                    self.unroll = unroll;
                    self.unrolls_rows = unrolls_rows;
                }
            }
        }
    }

    /// Integers leave no register for a further pointer, so all of a turn must be within reach.
    fn most_unrolled(&self, product: &Product, quads: Quads) -> usize {
        if product.is_slight() {
            return 1;
        } else if product.sum_dtype() != DType::I32 {
            return MOST_UNROLLED;
        }
        let strides = [last::<3>(&product.x).1[0], last::<3>(&product.weight).1[0]];
        let within = |(span, stride): (usize, isize)| {
            1 + (REACH - 1 - span % REACH) / (quads.depth() * stride.unsigned_abs()).max(1)
        };
        self.block
            .spans(product)
            .into_iter()
            .zip(strides)
            .map(within)
            .fold(MOST_UNROLLED, usize::min)
    }
}

impl Quads {
    /// How much of the depth one step takes.
    pub fn depth(self) -> usize {
        if self == Self::Depth { QUAD } else { 1 }
    }
}

impl Product {
    fn is_slight(&self) -> bool {
        self.zero.is_none() && self.work() < FEW_TERMS
    }

    /// Along what the input and the weight both have words to load.
    fn quads(&self) -> Quads {
        let (_, [x_deeper, _, x_next]) = last::<3>(&self.x);
        let (_, [weight_deeper, _, weight_next]) = last::<3>(&self.weight);
        let axis = self.axes()[1];
        let taps_adjoin = (x_next, weight_next, axis.slide.dilation) == (1, 1, 1);
        if (x_deeper, weight_deeper) == (1, 1) && self.depth() >= QUAD {
            Quads::Depth
        } else if taps_adjoin && axis.taps.min(axis.len) >= QUAD {
            Quads::Taps
        } else {
            Quads::None
        }
    }
}
