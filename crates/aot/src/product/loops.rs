//! A tiled product as source. From the outside in: the outer dimensions, the output's rows, tiles of
//! pixels, tiles of channels, the window's rows, and the depth.

use std::collections::BTreeSet;

use rushlight_kernel::program::Binary;
use rushlight_kernel::{DType, Layout};
use rushlight_render::Dialect;

use super::block::{Block, QUAD, Quads, Read};
use super::tiling::{Part, Target, Tiling};
use super::{Product, last};
use crate::Operand;
use crate::address::{Address, Nest};
use crate::kernels::LONG_SUM;
use crate::language::Language;
use crate::program::{Body, Value};
use crate::slide::Taps;
use crate::writer::{Element, Run, Writer};

/// Where a tile, or a step of it, starts in each factor.
struct Corner {
    x: Address,
    weight: Address,
}

impl Corner {
    /// What `block` reads from here through the whole depth, of each factor that runs forwards.
    fn runs<'a>(&self, product: &'a Product, block: &Block) -> Vec<Run<'a>> {
        let first = block.reads[0].column as isize + block.reads[0].overhang;
        let x = self.x.moved(first * last::<1>(&product.x).1[0]);
        let factors = [(&product.x, x), (&product.weight, self.weight.clone())];
        let mut runs = Vec::new();
        for ((operand, start), span) in factors.into_iter().zip(block.spans(product)) {
            if operand.spec.layout.strides.iter().all(|&stride| stride >= 0) {
                let deepest = (product.depth() - 1) * last::<3>(operand).1[0].unsigned_abs();
                runs.push(Run { operand, start, len: Some(deepest + span + 1) });
            }
        }
        runs
    }

    fn deeper(&self, product: &Product, index: &Address, by: usize) -> Self {
        let moved = |at: &Address, operand| at.along(&index.times(by), last::<3>(operand).1[0]);
        Self { x: moved(&self.x, &product.x), weight: moved(&self.weight, &product.weight) }
    }
}

fn sum(pixel: usize, channel: usize) -> String {
    format!("sum{pixel}_{channel}")
}

/// The pixel and the channel of each sum in a tile.
fn sums(block: &Block) -> impl Iterator<Item = (usize, usize)> {
    (0..block.channels).flat_map(|channel| (0..block.pixels).map(move |pixel| (pixel, channel)))
}

impl Writer<'_> {
    pub fn product(&mut self, mut product: Product) {
        let interval = product.prepare(&mut self.constants);
        let sum = Value { name: "product".into(), dtype: product.sum_dtype(), interval };
        let body = self.program(&product.epilogue, Some(&sum), &product.others);
        let target = Target {
            epilogue: body.cost(),
            price: self.price,
            integer_registers: self.language.integer_registers(),
            unrolls: !self.keeps_loops(&product),
        };
        let plain = Tiling::best(&product, false, target);
        // Safe Rust has no way to ask for paired multiply-adds.
        if let (Language::C(prefix), Some(_)) = (self.language, product.zero) {
            let paired = Tiling::best(&product, true, target);
            if paired.quads != Quads::None {
                self.line(format!("#if {prefix}_PAIRED"));
                self.tiled(&paired, &body);
                self.line("#else");
                self.tiled(&plain, &body);
                return self.line("#endif");
            }
        }
        self.tiled(&plain, &body);
    }

    /// Given several steps of integers in a row, LLVM computes each sum apart, and so holds all
    /// their operands on the stack. So Rust gets no unrolling, and a barrier against LLVM's own.
    fn keeps_loops(&self, product: &Product) -> bool {
        matches!(self.language, Language::Rust) && product.zero.is_some()
    }

    fn tiled(&mut self, tiling: &Tiling, body: &Body) {
        let product = &tiling.product;
        let factors = [&product.x, &product.weight].map(|factor| &factor.spec.layout);
        let layouts = [&product.tile_layouts()[..], &factors].concat();
        let nest = Nest::new('i', &layouts, 0..product.outer_rank());
        let rows = product.axes()[0];
        self.each(&nest, |w| {
            w.repeat("row", rows.windows, |w, row| {
                let taps = w.taps("down", rows, &row);
                for part in &tiling.parts {
                    w.repeat("pixels", part.pixel_tiles(), |w, pixels| {
                        w.repeat("channels", part.channel_tiles(), |w, channels| {
                            let pixel = pixels.times(part.block.pixels);
                            let channel = channels.times(part.block.channels);
                            let first = [
                                channel.moved(part.channels.start as isize),
                                row.clone(),
                                pixel.moved(part.pixels.start as isize),
                            ];
                            w.tile(tiling, part, body, &taps, &nest.at, &first);
                        });
                    });
                }
            });
        });
    }

    /// `outer` has an address for each of the tile's layouts, and then for the two factors.
    fn tile(
        &mut self,
        tiling: &Tiling,
        part: &Part,
        body: &Body,
        taps: &Taps,
        outer: &[Address],
        [channel, row, pixel]: &[Address; 3],
    ) {
        let product = &tiling.product;
        let dtype = tiling.product.sum_dtype();
        let (outer, [x, weight]) = outer.split_last_chunk().expect("two factors");
        let layouts = product.tile_layouts();
        // Floats leave the integer registers free for as many pointers as the compiler wants.
        let is_integer = product.zero.is_some();
        let addresses = |(p, c): (usize, usize)| -> Vec<Address> {
            let index = [&channel.moved(c as isize), row, &pixel.moved(p as isize)];
            outer.iter().zip(&layouts).map(|(at, layout)| at.within(layout, &index)).collect()
        };

        for (p, c) in sums(&part.block) {
            let mut start = self.language.literal(0.into(), dtype);
            if let Some(starts) = &product.start {
                start = format!("start{c}");
                if p == 0 {
                    self.load(&start, dtype, starts, &addresses((p, c))[layouts.len() - 1]);
                }
            }
            self.variable(&sum(p, c), Some(dtype), &start);
        }
        if product.terms() > 0 && !part.block.reads.is_empty() {
            let origin = Address::default();
            let column = product.slides[1].address(pixel, &origin);
            self.each_tap(taps, part.unrolls_rows, &|w, tap, row| {
                let weight_index = [channel, &origin, tap, &origin];
                let corner = Corner {
                    x: x.within(&product.x.spec.layout, &[row, &column]),
                    weight: weight.within(&product.weight.spec.layout, &weight_index),
                };
                let runs = if is_integer { corner.runs(product, &part.block) } else { Vec::new() };
                w.pinned(&runs, |w| w.window_row(tiling, part, &corner));
            });
        }

        let is_shared = |operand: &Operand| last::<1>(operand).1 == [0];
        let (shared, rest) = body.split(|input| is_shared(&product.others[input]));
        let operands = product.outputs.iter().chain(&product.others).zip(addresses((0, 0)));
        let varying = operands.filter(|(operand, _)| is_integer && !is_shared(operand));
        let runs =
            Vec::from_iter(varying.map(|(operand, start)| Run { operand, start, len: None }));
        self.pinned(&runs, |w| {
            for c in 0..part.block.channels {
                w.block("{", |w| {
                    w.run(&shared, &addresses((0, c))[product.outputs.len()..]);
                    for p in 0..part.block.pixels {
                        w.block("{", |w| {
                            w.declare("product", dtype, &sum(p, c));
                            w.finish(&rest, &product.outputs, &addresses((p, c)));
                        });
                    }
                });
            }
        });
    }

    /// Adds one row of the window, through the whole depth.
    fn window_row(&mut self, tiling: &Tiling, part: &Part, corner: &Corner) {
        let product = &tiling.product;
        let each = tiling.quads.depth();
        let steps = product.depth() / each;
        if product.sum_dtype() == DType::F32 && product.terms() > LONG_SUM {
            // Floats are summed a stretch at a time, so that rounding errors do not pile up.
            let turns = LONG_SUM / (part.unroll * product.axes()[1].taps);
            let stretch = turns.max(1) * part.unroll;
            self.repeat("stretch", steps / stretch, |w, index| {
                w.apart(tiling, part, &corner.deeper(product, &index, stretch), stretch);
            });
            let rest = corner.deeper(product, &Address::constant(steps / stretch), stretch);
            self.block("{", |w| w.apart(tiling, part, &rest, steps % stretch));
        } else {
            self.steps(tiling, part, corner, steps);
        }
        let rest = corner.deeper(product, &Address::constant(steps), each);
        self.unrolled(product, &part.leftover, &rest, product.depth() % each, 1);
    }

    /// Sums some steps from zero, and then adds what the sums held before.
    fn apart(&mut self, tiling: &Tiling, part: &Part, corner: &Corner, count: usize) {
        for name in sums(&part.block).map(|(p, c)| sum(p, c)) {
            self.declare(&format!("earlier_{name}"), DType::F32, &name);
            self.line(format!("{name} = {};", self.language.literal(0.into(), DType::F32)));
        }
        self.steps(tiling, part, corner, count);
        for name in sums(&part.block).map(|(p, c)| sum(p, c)) {
            self.line(format!("{name} += earlier_{name};"));
        }
    }

    fn steps(&mut self, tiling: &Tiling, part: &Part, corner: &Corner, count: usize) {
        let product = &tiling.product;
        let each = tiling.quads.depth();
        let turns = count / part.unroll;
        let per_turn = part.unroll * each;
        self.repeat("turn", turns, |w, turn| {
            if w.keeps_loops(product) {
                w.line("core::hint::black_box(());");
            }
            let corner = corner.deeper(product, &turn, per_turn);
            w.unrolled(product, &part.block, &corner, part.unroll, each);
        });
        let rest = corner.deeper(product, &Address::constant(turns), per_turn);
        self.unrolled(product, &part.block, &rest, count % part.unroll, each);
    }

    /// Writes `count` copies of `block`, which lie `each` apart in the depth.
    fn unrolled(
        &mut self,
        product: &Product,
        block: &Block,
        at: &Corner,
        count: usize,
        each: usize,
    ) {
        let (_, [x_deeper, _, x_next]) = last::<3>(&product.x);
        let (_, [next_channel, weight_deeper, _, next_tap]) = last::<4>(&product.weight);
        let x_offset = |step: usize, read: &Read| {
            (step * each) as isize * x_deeper + (read.column as isize + read.overhang) * x_next
        };
        let weight_offset = |step: usize, tap: usize, channel: usize| {
            let deeper = (step * each) as isize * weight_deeper;
            deeper + tap as isize * next_tap + channel as isize * next_channel
        };
        let reads = || (0..count).flat_map(|step| block.reads.iter().map(move |read| (step, read)));
        let x_loads = reads().map(|(step, read)| (x_offset(step, read), read.is_quad));
        let weight_loads = reads().flat_map(|(step, read)| {
            let ends = read.uses.iter().flat_map(|&(tap, _)| [(tap, 0), (tap, block.channels - 1)]);
            ends.map(move |(tap, channel)| (weight_offset(step, tap, channel), read.is_quad))
        });
        if reads().next().is_none() {
            return;
        }
        self.block("{", |w| {
            let x = w.factor("x", &product.x, &at.x, x_loads.collect());
            let weight = w.factor("weight", &product.weight, &at.weight, weight_loads.collect());
            for step in 0..count {
                let mut loaded = BTreeSet::new();
                for (number, read) in block.reads.iter().enumerate() {
                    let input = format!("x{step}_{number}");
                    w.load_input(product, &input, &x, x_offset(step, read), read);
                    for &(tap, pixel) in &read.uses {
                        let is_new = loaded.insert(tap);
                        for channel in 0..block.channels {
                            let name = format!("w{step}_{tap}_{channel}");
                            if is_new {
                                let offset = weight_offset(step, tap, channel);
                                w.load_weight(product, &name, &weight, offset, read);
                            }
                            w.multiply_add(product, &sum(pixel, channel), [&input, &name], read);
                        }
                    }
                }
            }
        });
    }

    /// Declares a slice that holds all the `loads`: each an offset from `at`, and whether of a word.
    /// Gives the element `at`, which may itself lie outside.
    fn factor(
        &mut self,
        name: &str,
        of: &Operand,
        at: &Address,
        loads: Vec<(isize, bool)>,
    ) -> Element {
        let end =
            |&(offset, is_quad): &(isize, bool)| offset + if is_quad { QUAD as isize } else { 1 };
        let first = loads.iter().map(|load| load.0).min().unwrap_or(0);
        let len = loads.iter().map(end).max().unwrap_or(0) - first;
        self.slice(name, of, &at.moved(first), len as usize).moved(-first)
    }

    fn load_input(
        &mut self,
        product: &Product,
        name: &str,
        x: &Element,
        offset: isize,
        read: &Read,
    ) {
        let dtype = product.sum_dtype();
        let zero = product.zero.unwrap_or(0);
        if read.is_quad {
            let word = match read.overhang {
                0 => x.moved(offset).word(),
                bytes @ 1.. => {
                    format!("padded_before({}, {bytes}, {zero})", x.moved(offset).word())
                }
                bytes => format!("padded_after({}, {}, {zero})", x.moved(offset).word(), -bytes),
            };
            self.declare(name, dtype, &word);
            for half in ["even", "odd"] {
                self.declare(
                    &format!("{name}_{half}"),
                    dtype,
                    &format!("{half}_u8({name}, {zero})"),
                );
            }
        } else {
            let value =
                self.language.convert(&x.moved(offset).value(), product.x.spec.dtype, dtype);
            self.declare(name, dtype, &if zero > 0 { format!("{value} - {zero}") } else { value });
        }
    }

    fn load_weight(
        &mut self,
        product: &Product,
        name: &str,
        of: &Element,
        offset: isize,
        read: &Read,
    ) {
        let dtype = product.sum_dtype();
        if read.is_quad {
            self.declare(name, dtype, &of.moved(offset).word());
            for half in ["even", "odd"] {
                self.declare(&format!("{name}_{half}"), dtype, &format!("{half}_i8({name})"));
            }
        } else if product.zero.is_some() {
            self.declare(name, dtype, &format!("signed_byte({})", of.moved(offset).value()));
        } else {
            let value =
                self.language.convert(&of.moved(offset).value(), product.weight.spec.dtype, dtype);
            self.declare(name, dtype, &value);
        }
    }

    fn multiply_add(&mut self, product: &Product, sum: &str, [x, weight]: [&str; 2], read: &Read) {
        let dtype = product.sum_dtype();
        if read.is_quad {
            for half in ["even", "odd"] {
                self.line(format!(
                    "{sum} = multiply_add_pairs({x}_{half}, {weight}_{half}, {sum});"
                ));
            }
        } else if matches!(dtype, DType::I32 | DType::F32) {
            self.line(format!("{sum} = multiply_add_{dtype}({x}, {weight}, {sum});"));
        } else {
            let term = self.binary(Binary::Mul, dtype, x, weight);
            self.line(format!("{sum} = {};", self.binary(Binary::Add, dtype, sum, &term)));
        }
    }
}

impl Product {
    /// Those of the outputs, of the epilogue's inputs and counters, and of the start if there is one.
    fn tile_layouts(&self) -> Vec<&Layout> {
        let operands = self.outputs.iter().chain(&self.others).map(|operand| &operand.spec.layout);
        let start = self.start.iter().map(|start| &start.spec.layout);
        operands.chain(&self.epilogue.counters).chain(start).collect()
    }
}
