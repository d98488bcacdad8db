//! Finishes a shader with an entry point that numbers its threads, and adds it to a plan.

use rushlight_kernel::{DType, Error, Result};

use super::{File, Shader, ShaderSource};
use crate::abilities::Abilities;
use crate::plan::{Command, Grid, MOST_ELEMENTS, Plan};

/// The most threads in a group that WebGPU guarantees.
pub const THREADS: usize = 256;

/// The instructions that take about as long as a thread's visit to one element of its operands.
pub const VISIT: usize = 128;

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
        let body = format!("{}(group, thread);", self.entry);
        self.finish(plan, groups, threads, &body, false)
    }

    /// As `for_groups`, for a kernel whose threads `exchange` values of some type.
    pub fn for_groups_exchanging(
        &mut self,
        exchanged: &str,
        plan: &mut Plan,
        groups: usize,
    ) -> Result<()> {
        let subgroups = plan.abilities.subgroups && self.dtype == DType::F32;
        let place = if subgroups { "subgroup" } else { "memory" };
        self.define(format!("alias Exchanged = {exchanged};")).define(format!(
            "fn exchange(value: Exchanged, thread: u32, distance: u32) -> Exchanged {{ \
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
        if groups > MOST_ELEMENTS {
            let text = format!("a kernel needs {groups} workgroups: the limit is {MOST_ELEMENTS}");
            return Err(Error::Unsupported(text));
        }
        self.define_main(threads, body, subgroups, plan.abilities);
        let bound = self.bind(plan)?;
        self.params([("zero", 0), ("first_group", 0)]);
        if self.params.len() > PARAM_WORDS {
            let text = format!("a kernel has over {PARAM_WORDS} sizes, strides and constants");
            return Err(Error::Unsupported(text));
        }
        self.define(format!("struct Params {{ {}}}", self.fields))
            .define("@group(0) @binding(0) var<uniform> p: Params;");
        if !plan.abilities.f64 && (self.dtype == DType::F64 || self.text.contains("f64")) {
            let text = "this adapter has no f64: convert to f32, or use the CPU";
            return Err(Error::Unsupported(text.into()));
        }
        if plan.abilities.f16 {
            self.include(File::Halves);
        }
        let shader = ShaderSource {
            entry: self.entry,
            files: std::mem::take(&mut self.files),
            dtype: self.dtype,
            text: std::mem::take(&mut self.text),
            writable: bound.writable,
        };
        let grids = self.grids(groups, threads, plan.abilities);
        plan.steps.push(Command::Dispatch { shader, pages: bound.pages, grids });
        plan.steps.extend(bound.afterwards);
        Ok(())
    }

    fn define_main(&mut self, threads: usize, body: &str, subgroups: bool, abilities: Abilities) {
        let (inputs, numbering) = if subgroups {
            (
                "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) width: u32, \
                 @builtin(subgroup_invocation_id) lane: u32",
                "subgroup_width = width; let thread = subgroup * width + lane;",
            )
        } else {
            ("@builtin(local_invocation_index) thread: u32", "")
        };
        let check = if abilities.cuts_loops { "check_loops();" } else { "" };
        let start = std::mem::take(&mut self.start);
        self.constant("THREADS", format!("{threads}u")).define(format!(
            "@compute @workgroup_size(THREADS)\n\
             fn main(@builtin(workgroup_id) id: vec3<u32>, {inputs}) {{ {numbering}\n\
             {start} let group = p.first_group + id.x; {body} {check}\n}}"
        ));
    }

    /// Cuts the groups into dispatches that each fit the adapter's limit, and one submission. The
    /// last of the parameters is the first group.
    fn grids(&self, groups: usize, threads: usize, abilities: Abilities) -> Vec<Grid> {
        let group_work = (self.work as u64).saturating_mul(threads as u64);
        // Fewer groups than the GPU runs at once would take no less time.
        let most = (abilities.batch_work / group_work).max(abilities.busy as u64);
        let dispatches = groups.div_ceil(most.min(abilities.groups as u64) as usize);
        let each = groups.div_ceil(dispatches);
        let grid = |first: usize| {
            let mut params = self.params.clone();
            params[self.params.len() - 1] = first as u32;
            let groups = each.min(groups - first) as u32;
            Grid { params, groups, work: group_work.saturating_mul(groups.into()) }
        };
        (0..groups).step_by(each).map(grid).collect()
    }
}
