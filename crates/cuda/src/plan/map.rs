//! Maps. The groups of a batch that need the same code share a launch, which is how one pass of an
//! optimiser covers every parameter.

use std::collections::BTreeMap;

use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Map, Result, Scalar};
use rushlight_render::Space;

use super::element::{Accesses, Element};
use super::fields::Fields;
use super::kernel::{THREADS, kernel};
use super::{Planner, View};

struct Group {
    views: Vec<View>,
    space: Space,
}

impl Planner<'_> {
    /// Outputs may be any views that do not overlap.
    pub(super) fn map(&mut self, map: &Map, inputs: &[View], outputs: &[View]) -> Result<()> {
        let element = Element::new(map);
        let arity = map.program.inputs;
        let mut alike = BTreeMap::<(Vec<DType>, usize, Accesses), Vec<Group>>::new();
        for (number, outputs) in outputs.chunks(map.program.outputs.len()).enumerate() {
            let views = element.views(&inputs[number * arity..][..arity], outputs);
            if views[0].layout.numel() > 0 {
                let space = Space::in_memory_order(&element.layouts(&views));
                let dtypes = views.iter().map(|view| view.dtype).collect();
                let code = (dtypes, space.rank(), element.accesses(&views, &space, None));
                alike.entry(code).or_default().push(Group { views, space });
            }
        }
        for ((_, _, accesses), groups) in &alike {
            let mut rest = &groups[..];
            while !rest.is_empty() {
                rest = &rest[self.launch_groups(&element, accesses, rest)?..];
            }
        }
        Ok(())
    }

    /// Launches as many of the groups as the arguments have room for, and returns their number.
    fn launch_groups(
        &mut self,
        element: &Element,
        accesses: &Accesses,
        groups: &[Group],
    ) -> Result<usize> {
        let operands = |group: &Group, first_block: usize| {
            let mut fields = Fields::new(self.wide);
            element.add_operands(&mut fields, &group.views);
            fields.walk("walk", &group.space).count("first_block", first_block);
            fields
        };
        let mut kernel = kernel!(self, ["map"]);
        element.add_constants(&mut kernel.args);
        let free_bytes = self.target.argument_bytes.saturating_sub(kernel.args.size());
        let most = (free_bytes / operands(&groups[0], 0).size()).max(1);
        // Few sizes of table, so few kernels.
        let capacity = groups.len().next_power_of_two().min(1 << most.ilog2());

        let mut table = Vec::new();
        let mut blocks = 0;
        for group in groups.iter().take(capacity) {
            table.push(operands(group, blocks));
            blocks += group.space.numel().div_ceil(accesses.width * THREADS);
        }
        let taken = table.len();
        table.resize(capacity, operands(&groups[0], blocks));

        kernel.width(accesses.width).constant("GROUPS", capacity);
        kernel.source.generated += &table[0].definition("Operands");
        kernel.args.nested("Operands", "groups[GROUPS]", &table);
        kernel.functions = element.functions(accesses, 0);
        self.launch(kernel, blocks * THREADS)?;
        Ok(taken)
    }

    /// Copies, converting to the output's dtype.
    pub(super) fn copy(&mut self, from: &View, to: &View) -> Result<()> {
        self.map(&Map::identity(from.dtype), std::slice::from_ref(from), std::slice::from_ref(to))
    }

    pub(super) fn clear(&mut self, view: &View) -> Result<()> {
        let builder = Builder::default();
        let zero = builder.finish([builder.constant(Scalar::Int(0), view.dtype)]);
        self.map(&zero.into(), &[], std::slice::from_ref(view))
    }
}
