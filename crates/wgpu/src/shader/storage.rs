//! How a shader reaches its operands' buffers. Two limits of adapters are hidden here from every
//! kernel:
//!
//! - A buffer larger than one binding is bound as several pages.
//! - If there are more buffers than bindings, the smallest are copied into one bundle, and those
//!   that were written are copied back.

use rushlight_kernel::{DType, Error, Result};

use super::Shader;
use super::elements::{Access, Binding, Element, Use};
use crate::plan::{Command, Page, Plan, Slot, View};

/// The result of binding: the pages in order, and the copies to make after the dispatch.
#[derive(Default)]
pub struct Bound {
    pub pages: Vec<Page>,
    pub writable: Vec<bool>,
    pub afterwards: Vec<Command>,
}

impl Shader {
    /// The number `n` for which `load{n}` and `store{n}` reach the view's buffer.
    pub(super) fn use_slot(&mut self, view: &View, access: Access) -> usize {
        let number =
            self.uses.iter().position(|used| used.slot == view.slot).unwrap_or_else(|| {
                self.uses.push(Use { slot: view.slot, dtype: view.dtype, access, quads: false });
                self.uses.len() - 1
            });
        self.uses[number].access = self.uses[number].access.max(access);
        number
    }

    /// Declares the bindings, and defines the loads and stores.
    pub(super) fn bind(&mut self, plan: &mut Plan) -> Result<Bound> {
        let uses = self.uses.clone();
        let mut bound = Bound::default();
        let bundled = choose_bundled(&uses, plan)?;
        for (number, used) in uses.iter().enumerate().filter(|(n, _)| !bundled.contains(n)) {
            let element = used.element(plan.abilities);
            let binding = self.declare(plan, &mut bound, used.slot, used.access, element);
            self.define(used.functions(number, &binding));
        }

        let members = || bundled.iter().map(|&number| uses[number]);
        let Some(access) = members().map(|used| used.access).max() else { return Ok(bound) };
        let element =
            if members().any(Use::shares_words) { Element::Atomic } else { Element::Word };
        let words = members().map(|used| plan.sizes[used.slot] / 4).sum();
        let bundle = plan.scratch(DType::I32, &[words])?.slot;
        let mut binding = self.declare(plan, &mut bound, bundle, access, element);
        let mut start = 0;
        for (&number, used) in bundled.iter().zip(members()) {
            let bytes = plan.sizes[used.slot];
            let own = (used.slot, 0);
            let shared = (bundle, start);
            plan.steps.push(Command::Copy { from: own, to: shared, bytes });
            if used.access != Access::Read {
                bound.afterwards.push(Command::Copy { from: shared, to: own, bytes });
            }
            binding.base = self.word((start / 4) as u32);
            self.define(used.functions(number, &binding));
            start += bytes;
        }
        Ok(bound)
    }

    /// Binds the pages of a slot, and defines the functions that see them as one array.
    fn declare(
        &mut self,
        plan: &Plan,
        bound: &mut Bound,
        slot: Slot,
        access: Access,
        element: Element,
    ) -> Binding {
        let first = bound.pages.len();
        let count = pages(plan.sizes[slot], plan);
        let writable = access != Access::Read;
        bound.pages.extend((0..count).map(|number| Page { slot, number }));
        bound.writable.resize(first + count, writable);

        let mode = if writable { "read_write" } else { "read" };
        let stored = element.stored_type();
        for binding in first..first + count {
            self.define(format!(
                "@group(1) @binding({binding}) var<storage, {mode}> buffer{binding}: array<{stored}>;"
            ));
        }
        // Runs a statement, which ends by returning, on the page that holds element `at`.
        let paged = |statement: &dyn Fn(&str) -> String| {
            let mut text = String::new();
            for number in (1..count).rev() {
                let start = number * plan.abilities.page / element.bytes();
                let place = format!("buffer{}[at - {start}u]", first + number);
                text += &format!("if at >= {start}u {{ {} }} ", statement(&place));
            }
            text + &statement(&format!("buffer{first}[at]"))
        };
        let value = element.value_type();
        let get = paged(&|place| element.getting(place));
        self.define(format!("fn get{first}(at: u32) -> {value} {{ {get} }}"));
        if writable {
            let mask = if element.is_one_word() { ", mask: u32" } else { "" };
            let put = paged(&|place| format!("{} return;", element.putting(place)));
            self.define(format!("fn put{first}(at: u32, bits: {value}{mask}) {{ {put} }}"));
        }
        Binding { number: first, element, base: "0u".into() }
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
