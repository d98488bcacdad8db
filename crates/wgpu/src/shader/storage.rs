//! How a shader reaches its operands' buffers. WGSL loads and stores whole words, so narrower
//! elements are picked out of them. Two limits of adapters are hidden here from every kernel:
//!
//! - A buffer larger than one binding is bound as several pages.
//! - If there are more buffers than bindings, the smallest are copied into one bundle, and those
//!   that were written are copied back.

use rushlight_kernel::{DType, Error, Result};

use super::Shader;
use super::dialect::type_name;
use crate::plan::{Page, Plan, Slot, Step, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// A thread that writes to a word is the only one to touch it.
    Owned,
    /// Several threads may write to parts of one word.
    Shared,
}

/// A slot that a shader uses.
#[derive(Clone, Copy)]
pub struct Use {
    slot: Slot,
    dtype: DType,
    access: Access,
}

/// What a binding is an array of.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Word,
    Atomic,
    Half,
}

/// The result of binding: the pages in order, and the copies to make after the dispatch.
#[derive(Default)]
pub struct Bound {
    pub pages: Vec<Page>,
    pub writable: Vec<bool>,
    pub afterwards: Vec<Step>,
}

impl Use {
    fn element(self) -> Element {
        let shares_words = self.access == Access::Shared && self.dtype.size() < 4;
        if shares_words { Element::Atomic } else { Element::Word }
    }
}

impl Shader {
    /// The number `n` for which `load{n}` and `store{n}` reach the view's buffer.
    pub(super) fn use_slot(&mut self, view: &View, access: Access) -> usize {
        let number =
            self.uses.iter().position(|used| used.slot == view.slot).unwrap_or_else(|| {
                self.uses.push(Use { slot: view.slot, dtype: view.dtype, access });
                self.uses.len() - 1
            });
        self.uses[number].access = self.uses[number].access.max(access);
        number
    }

    /// Declares the bindings, and defines the loads and stores.
    pub(super) fn bind(&mut self, plan: &mut Plan) -> Result<Bound> {
        let (uses, mut bound) = (self.uses.clone(), Bound::default());
        let bundled = choose_bundled(&uses, plan)?;
        for (number, used) in uses.iter().enumerate().filter(|(n, _)| !bundled.contains(n)) {
            let one_page = plan.sizes[used.slot] <= plan.abilities.page;
            let native = used.dtype == DType::F16 && plan.abilities.f16 && one_page;
            let element = if native { Element::Half } else { used.element() };
            let buffer = self.declare(plan, &mut bound, used.slot, used.access, element);
            self.define_access(number, *used, buffer, "0u", element);
        }

        let members = || bundled.iter().map(|&number| uses[number]);
        let Some(access) = members().map(|used| used.access).max() else { return Ok(bound) };
        let atomic = members().any(|used| used.element() == Element::Atomic);
        let element = if atomic { Element::Atomic } else { Element::Word };
        let words = members().map(|used| plan.sizes[used.slot] / 4).sum();
        let bundle = plan.scratch(DType::I32, &[words])?.slot;
        let (buffer, mut start) = (self.declare(plan, &mut bound, bundle, access, element), 0);
        for (&number, used) in bundled.iter().zip(members()) {
            let (own, shared, bytes) = ((used.slot, 0), (bundle, start), plan.sizes[used.slot]);
            plan.steps.push(Step::Copy { from: own, to: shared, bytes });
            if used.access != Access::Read {
                bound.afterwards.push(Step::Copy { from: shared, to: own, bytes });
            }
            let base = self.word((start / 4) as u32);
            self.define_access(number, used, buffer, &base, element);
            start += bytes;
        }
        Ok(bound)
    }

    /// Binds the pages of a slot, and defines `word{n}(at)` and `put{n}(at, bits, mask)` on them.
    fn declare(
        &mut self,
        plan: &Plan,
        bound: &mut Bound,
        slot: Slot,
        access: Access,
        element: Element,
    ) -> usize {
        let (first, count) = (bound.pages.len(), pages(plan.sizes[slot], plan));
        let mode = if access == Access::Read { "read" } else { "read_write" };
        let array = ["u32", "atomic<u32>", "f16"][element as usize];
        let (mut get, mut put) = (String::new(), String::new());
        for number in (0..count).rev() {
            let (binding, start) = (first + number, number * plan.abilities.page / 4);
            self.define(format!(
                "@group(1) @binding({binding}) var<storage, {mode}> buffer{binding}: array<{array}>;"
            ));
            let place = format!("buffer{binding}[at - {start}u]");
            let (word, change) = match element {
                // Flipping only its own bits lets each thread ignore the others.
                Element::Atomic => (
                    format!("atomicLoad(&{place})"),
                    format!("atomicXor(&{place}, (atomicLoad(&{place}) ^ bits) & mask);"),
                ),
                _ => (place.clone(), format!("{place} = ({place} & ~mask) | (bits & mask);")),
            };
            let guard = if number > 0 { format!("if at >= {start}u ") } else { String::new() };
            get += &format!("{guard}{{ return {word}; }} ");
            put += &format!("{guard}{{ {change} return; }} ");
        }
        bound.pages.extend((0..count).map(|number| Page { slot, number }));
        bound.writable.resize(first + count, access != Access::Read);
        if element != Element::Half {
            self.define(format!("fn word{first}(at: u32) -> u32 {{ {get}}}"));
            if access != Access::Read {
                self.define(format!("fn put{first}(at: u32, bits: u32, mask: u32) {{ {put}}}"));
            }
        }
        first
    }

    /// Defines `load{number}` and `store{number}` on the words of a buffer from `base` on.
    fn define_access(&mut self, number: usize, used: Use, n: usize, base: &str, element: Element) {
        let (dtype, wide) = (used.dtype, type_name(used.dtype));
        let (load, store) = match dtype.size() {
            _ if element == Element::Half => (
                format!("f32(buffer{n}[at])"),
                format!("buffer{n}[at] = f16(decode_f16(encode_f16(value)));"),
            ),
            8 => {
                let (low, high) = (format!("{base} + 2u * at"), format!("{base} + 2u * at + 1u"));
                (
                    format!("decode_{dtype}(int64(word{n}({low}), word{n}({high})))"),
                    format!(
                        "let bits = encode_{dtype}(value); \
                         put{n}({low}, bits.x, ~0u); put{n}({high}, bits.y, ~0u);"
                    ),
                )
            }
            size => {
                let word = format!("{base} + at / {}u", 4 / size);
                let shift = format!("(at % {}u * {}u)", 4 / size, 8 * size);
                let mask = u32::MAX >> (32 - 8 * size);
                (
                    format!("decode_{dtype}(word{n}({word}) >> {shift})"),
                    format!(
                        "put{n}({word}, encode_{dtype}(value) << {shift}, {mask}u << {shift});"
                    ),
                )
            }
        };
        self.define(format!("fn load{number}(at: u32) -> {wide} {{ return {load}; }}"));
        if used.access != Access::Read {
            self.define(format!("fn store{number}(at: u32, value: {wide}) {{ {store} }}"));
        }
    }
}

fn pages(bytes: usize, plan: &Plan) -> usize {
    bytes.div_ceil(plan.abilities.page).max(1)
}

/// The fewest and smallest of the uses that, once bundled, leave enough bindings.
fn choose_bundled(uses: &[Use], plan: &Plan) -> Result<Vec<usize>> {
    let mut order: Vec<_> = (0..uses.len()).collect();
    order.sort_by_key(|&number| plan.sizes[uses[number].slot]);
    let sizes: Vec<_> = order.iter().map(|&number| plan.sizes[uses[number].slot]).collect();
    let fits = |&count: &usize| {
        let bundle = if count > 0 { pages(sizes[..count].iter().sum(), plan) } else { 0 };
        let others: usize = sizes[count..].iter().map(|&bytes| pages(bytes, plan)).sum();
        bundle + others <= plan.abilities.bindings
    };
    let count = (0..=uses.len()).find(fits).ok_or_else(|| {
        Error::Unsupported(format!(
            "a kernel's operands take {} bytes, and this adapter's limit is {} storage bindings \
             of {} bytes",
            sizes.iter().sum::<usize>(),
            plan.abilities.bindings,
            plan.abilities.page
        ))
    })?;
    order.truncate(count);
    Ok(order)
}
