//! Finishes a shader with an entry point that numbers its threads, and adds it to a plan.

use rushlight_kernel::{DType, Error, Result};

use super::{Shader, Source};
use crate::plan::{MOST_ELEMENTS, Plan, Step};

/// The most threads in a group that WebGPU guarantees.
pub const THREADS: usize = 256;

/// The most fields in `p`.
pub const PARAM_WORDS: usize = 4096;

impl Shader {
    /// Runs `entry(i)` for each `i` below `count`.
    pub fn for_each(&mut self, plan: &mut Plan, count: usize) -> Result<()> {
        self.each(plan, count, "i")
    }

    /// Runs `entry(line, at)` on a grid. Neighbouring threads go `along` lines, or else across.
    pub fn for_grid(&mut self, plan: &mut Plan, sizes: [usize; 2], along: bool) -> Result<()> {
        self.params([("inner", sizes[usize::from(along)]), ("along", along.into())]);
        let arguments = "select(i % p.inner, i / p.inner, p.along != 0u), \
                         select(i / p.inner, i % p.inner, p.along != 0u)";
        self.each(plan, sizes[0] * sizes[1], arguments)
    }

    fn each(&mut self, plan: &mut Plan, count: usize, arguments: &str) -> Result<()> {
        self.params([("count", count)]);
        let entry = self.entry;
        let body =
            format!("let i = group * THREADS + thread; if i < p.count {{ {entry}({arguments}); }}");
        self.finish(plan, count.div_ceil(THREADS), THREADS, &body, false)
    }

    /// Runs `entry(group, thread)` on groups whose threads work together.
    pub fn for_groups(&mut self, plan: &mut Plan, groups: usize, threads: usize) -> Result<()> {
        self.constant("UNROLLED", format!("{}u", plan.abilities.unrolled));
        let body = format!("{}(group, thread);", self.entry);
        self.finish(plan, groups, threads, &body, false)
    }

    /// As `for_groups`, for a kernel whose threads `exchange` values.
    pub fn for_exchanging_groups(&mut self, plan: &mut Plan, groups: usize) -> Result<()> {
        let subgroups = plan.abilities.subgroups && self.dtype == DType::F32;
        let place = if subgroups { "subgroup" } else { "memory" };
        self.define(format!(
            "fn exchange(value: T, thread: u32, distance: u32) -> T {{ \
             return exchange_in_{place}(value, thread, distance); }}"
        ));
        let body = format!("{}(group, thread);", self.entry);
        self.finish(plan, groups, THREADS, &body, subgroups)
    }

    fn finish(
        &mut self,
        plan: &mut Plan,
        groups: usize,
        threads: usize,
        body: &str,
        subgroups: bool,
    ) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        // Groups that do not fit along one axis are folded over two.
        let down = groups.div_ceil(plan.abilities.groups);
        let across = groups.div_ceil(down);
        if down > plan.abilities.groups || groups > MOST_ELEMENTS {
            let limit = plan.abilities.groups;
            let text = format!("a kernel needs {groups} workgroups, and the limit is {limit}²");
            return Err(Error::Unsupported(text));
        }
        self.params([("groups", groups), ("groups_across", across), ("zero", 0)]);
        let (inputs, numbering) = match subgroups {
            true => (
                "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) width: u32, \
                 @builtin(subgroup_invocation_id) lane: u32",
                "subgroup_width = width; let thread = subgroup * width + lane;",
            ),
            false => ("@builtin(local_invocation_index) thread: u32", ""),
        };
        let check = if plan.abilities.cuts_loops { "check_loops();" } else { "" };
        self.constant("THREADS", format!("{threads}u")).define(format!(
            "@compute @workgroup_size(THREADS)\n\
             fn main(@builtin(workgroup_id) id: vec3<u32>, {inputs}) {{ {numbering}\n\
             let group = id.y * p.groups_across + id.x;\n\
             if group < p.groups {{ {body} {check} }}\n}}"
        ));

        let bound = self.bind(plan)?;
        if self.params.len() > PARAM_WORDS {
            let text = format!("a kernel has over {PARAM_WORDS} sizes, strides and constants");
            return Err(Error::Unsupported(text));
        }
        self.define(format!("struct Params {{ {}}}", self.fields))
            .define("@group(0) @binding(0) var<uniform> p: Params;");
        let (files, text) = (std::mem::take(&mut self.files), std::mem::take(&mut self.text));
        if !plan.abilities.f64 && (self.dtype == DType::F64 || text.contains("f64")) {
            let text = "this adapter has no f64: convert to f32, or use the CPU";
            return Err(Error::Unsupported(text.into()));
        }
        plan.steps.push(Step::Dispatch {
            shader: Source {
                entry: self.entry,
                files,
                dtype: self.dtype,
                text,
                writable: bound.writable,
            },
            params: std::mem::take(&mut self.params),
            pages: bound.pages,
            groups: [across as u32, down as u32],
        });
        plan.steps.extend(bound.afterwards);
        Ok(())
    }
}
