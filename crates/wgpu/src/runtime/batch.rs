//! Commands that wait to be submitted together. A submission costs as much as many dispatches.
//!
//! Metal may abandon a command buffer, as when its watchdog ends one, and wgpu does not notice. It
//! gives each pass a command buffer, and each run of copies. So each of those ends by counting
//! itself on the device, and a read compares that count with the host's.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;

use rushlight_kernel::Result;
use wgpu::{BindGroup, BindGroupLayout, BufferSize, BufferUsages, SubmissionIndex};

use super::if_ready;
use super::pipelines::{Pipeline, Pipelines};
use super::pool::{Block, Pool};
use crate::plan::Grid;
use crate::shader::{PARAM_WORDS, ShaderSource};

/// Small enough that the GPU starts while the host is still recording.
const MOST_COMMANDS: usize = 96;
/// How far the host may run ahead, in submissions. Each holds on to staging memory.
const MOST_IN_FLIGHT: usize = 16;
const MOST_BIND_GROUPS: usize = 16_384;
const PARAM_BYTES: usize = 128 << 10;
/// Satisfies every adapter's alignment of offsets.
const PARAM_ALIGNMENT: usize = 256;
/// The record in `threads.wgsl`: its size, and where its two counts lie. The fault comes first.
pub const RECORD_BYTES: usize = 32;
pub const PASSES_AT: usize = 20;
const COPY_RUNS_AT: usize = 24;

enum QueuedCommand {
    Dispatch { pipeline: Arc<Pipeline>, operands: BindGroup, params: u32, groups: u32 },
    Copy { from: (wgpu::Buffer, usize), to: (wgpu::Buffer, usize), bytes: usize },
}

/// What the latest commands are part of, until it has been counted.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    Pass,
    Copies,
}

/// A block's handle, and the first byte and the most bytes to bind.
pub type Range = (usize, usize, usize);

/// Why a browser dropped a submission, if it did. It says so some time afterwards.
pub type Verdict = Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>;

pub struct Batch {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    number: u64,
    commands: Vec<QueuedCommand>,
    /// The estimated instructions in `commands`, and the most that one submission should have.
    work: u64,
    pub most_work: u64,
    run: Option<Run>,
    /// The passes and the runs of copies that have been recorded. They wrap, as on the device.
    pub passes: u32,
    copy_runs: u32,
    /// The kernel that counts a pass, and its empty group of operands.
    receipt: (Arc<Pipeline>, BindGroup),
    /// The `p` of each dispatch, which reach `uniforms` in one write.
    params: Vec<u8>,
    uniforms: wgpu::Buffer,
    pub faults: wgpu::Buffer,
    /// Group 0, without and with `faults`.
    common: [BindGroup; 2],
    /// Pooled buffers recur, so a replayed plan or a steady eager step finds all of these.
    bind_groups: HashMap<(BindGroupLayout, Vec<Range>), BindGroup>,
    in_flight: VecDeque<SubmissionIndex>,
    /// Those that no read has waited for.
    pub verdicts: VecDeque<Verdict>,
    /// Free buffers to read through.
    pub staging: Vec<wgpu::Buffer>,
}

fn bind_group<'a>(
    device: &wgpu::Device,
    layout: &BindGroupLayout,
    ranges: impl Iterator<Item = (&'a wgpu::Buffer, usize, usize)>,
) -> BindGroup {
    let entry = |(binding, (buffer, start, bytes))| {
        let range = wgpu::BufferBinding {
            buffer,
            offset: start as u64,
            size: BufferSize::new(bytes as u64),
        };
        wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
    };
    let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
}

/// Waits for one submission, or for all. A failure also reaches the device's handlers.
pub fn wait(
    device: &wgpu::Device,
    submission_index: Option<SubmissionIndex>,
) -> std::result::Result<(), String> {
    // A browser cannot wait, and needs no prompting to finish a read.
    if cfg!(target_family = "wasm") {
        return Ok(());
    }
    let poll = || device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
    // wgpu panics if the device is lost during the wait.
    let polled = catch_unwind(AssertUnwindSafe(poll)).map_err(|_| "the device was lost")?;
    polled.map(drop).map_err(|cause| cause.to_string())
}

impl Batch {
    pub fn new(
        device: &wgpu::Device,
        queue: wgpu::Queue,
        pipelines: &Pipelines,
        most_work: u64,
    ) -> Result<Self> {
        let buffer = |bytes: usize, usage| {
            let size = bytes as u64;
            let usage = usage | BufferUsages::COPY_DST;
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        // The last dispatch may start just short of the limit. Counts follow it, each of which
        // is bound with room for the most parameters.
        let uniform_bytes = PARAM_BYTES + 8 * PARAM_WORDS + 4 * PARAM_ALIGNMENT;
        let uniforms = buffer(uniform_bytes, BufferUsages::UNIFORM | BufferUsages::COPY_SRC);
        let faults = buffer(RECORD_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let ranges = [(&uniforms, 0, 4 * PARAM_WORDS), (&faults, 0, RECORD_BYTES)];
        let common = [0, 1]
            .map(|i| bind_group(device, &pipelines.common[i], ranges.into_iter().take(i + 1)));
        let source = ShaderSource::without_operands("receipt", include_str!("receipt.wgsl"));
        let receipt = pipelines.get(source)?;
        let no_operands = bind_group(device, &receipt.operands, std::iter::empty());
        Ok(Self {
            device: device.clone(),
            queue,
            number: 1,
            commands: Vec::new(),
            work: 0,
            most_work,
            run: None,
            passes: 0,
            copy_runs: 0,
            receipt: (receipt, no_operands),
            params: Vec::new(),
            uniforms,
            faults,
            common,
            bind_groups: HashMap::new(),
            in_flight: VecDeque::new(),
            verdicts: VecDeque::new(),
            staging: Vec::new(),
        })
    }

    /// Submits what there is, if a command with this much work should not join it.
    fn make_room(&mut self, work: u64) {
        let too_long = self.work > 0 && self.work.saturating_add(work) > self.most_work;
        if too_long || self.commands.len() >= MOST_COMMANDS || self.params.len() >= PARAM_BYTES {
            self.submit();
        }
        self.work = self.work.saturating_add(work);
    }

    /// Gives the offset that the words will have in `uniforms`.
    fn add_params(&mut self, words: &[u32]) -> u32 {
        let start = self.params.len();
        self.params.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self.params.resize(self.params.len().next_multiple_of(PARAM_ALIGNMENT), 0);
        start as u32
    }

    fn begin(&mut self, run: Run) {
        if self.run != Some(run) {
            self.end_run();
            self.run = Some(run);
        }
    }

    fn end_run(&mut self) {
        let count = match self.run.take() {
            None => return,
            Some(Run::Pass) => {
                let params = self.add_params(&[self.passes, self.copy_runs]);
                self.passes = self.passes.wrapping_add(1);
                let (pipeline, operands) = self.receipt.clone();
                QueuedCommand::Dispatch { pipeline, operands, params, groups: 1 }
            }
            Some(Run::Copies) => {
                self.copy_runs = self.copy_runs.wrapping_add(1);
                let from = (self.uniforms.clone(), self.add_params(&[self.copy_runs]) as usize);
                QueuedCommand::Copy { from, to: (self.faults.clone(), COPY_RUNS_AT), bytes: 4 }
            }
        };
        self.commands.push(count);
    }

    pub fn dispatch(
        &mut self,
        pool: &mut Pool,
        pipeline: &Arc<Pipeline>,
        ranges: Vec<Range>,
        grid: &Grid,
    ) {
        self.make_room(grid.work);
        self.begin(Run::Pass);
        if self.bind_groups.len() >= MOST_BIND_GROUPS {
            self.forget_bind_groups();
        }
        for range in ranges.iter() {
            pool.block(range.0).batch = self.number;
        }
        let entry = self.bind_groups.entry((pipeline.operands.clone(), ranges));
        let operands = entry.or_insert_with_key(|(layout, ranges)| {
            let resolve = |&(handle, start, most): &Range| {
                let block = pool.block(handle);
                (block.buffer.clone(), start, most.min(block.bytes - start))
            };
            let ranges: Vec<_> = ranges.iter().map(resolve).collect();
            bind_group(
                &self.device,
                layout,
                ranges.iter().map(|range| (&range.0, range.1, range.2)),
            )
        });
        let operands = operands.clone();
        let params = self.add_params(&grid.params);
        let pipeline = pipeline.clone();
        self.commands.push(QueuedCommand::Dispatch {
            pipeline,
            operands,
            params,
            groups: grid.groups,
        });
    }

    /// The buffer of a block that this batch is about to use.
    pub fn using(&self, block: &mut Block) -> wgpu::Buffer {
        block.batch = self.number;
        block.buffer.clone()
    }

    pub fn copy(&mut self, from: (wgpu::Buffer, usize), to: (wgpu::Buffer, usize), bytes: usize) {
        if bytes > 0 {
            self.begin(Run::Copies);
            self.commands.push(QueuedCommand::Copy { from, to, bytes });
        }
    }

    /// Counts a pass even if it has no work. That vouches for the queue's writes, which travel
    /// with its parameters, and gives a read a count that no earlier one has seen.
    pub fn count_a_pass(&mut self) {
        self.make_room(0);
        self.begin(Run::Pass);
    }

    /// Forgets what has been recorded, as a driver does that abandons it.
    #[cfg(test)]
    pub fn abandon(&mut self) {
        self.end_run();
        self.commands.clear();
    }

    /// The number of the submission that is being recorded.
    #[cfg(test)]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The queue's writes overtake commands that are not yet submitted.
    pub fn write(&mut self, block: &Block, start: usize, bytes: &[u8]) {
        if block.batch == self.number {
            self.submit();
        }
        // In pieces, so that loading a model does not stage all of it at once.
        const PIECE: usize = 16 << 20;
        for (start, piece) in (start..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
            self.count_a_pass();
            self.queue.write_buffer(&block.buffer, start as u64, piece);
            if piece.len() >= PIECE / 16 {
                self.submit();
            }
        }
    }

    /// Takes effect after what has been submitted.
    pub fn clear_faults(&self) {
        self.queue.write_buffer(&self.faults, 0, &[0; PASSES_AT]);
    }

    pub fn submit(&mut self) -> Option<SubmissionIndex> {
        self.end_run();
        let scope = cfg!(target_family = "wasm")
            .then(|| self.device.push_error_scope(wgpu::ErrorFilter::Validation));
        let index = self.encode_and_submit();
        if let Some(scope) = scope {
            self.keep_verdict(Box::pin(scope.pop()));
        }
        self.in_flight.extend(index.clone());
        if self.in_flight.len() > MOST_IN_FLIGHT {
            let oldest = self.in_flight.pop_front();
            _ = wait(&self.device, oldest);
        }
        index
    }

    /// Forgets those that have come back clear, so that they do not pile up between reads.
    fn keep_verdict(&mut self, verdict: Verdict) {
        self.verdicts.push_back(verdict);
        while let Some(found) = self.verdicts.front_mut().and_then(if_ready) {
            if found.is_some() {
                self.verdicts = [Box::pin(std::future::ready(found)) as Verdict].into();
                return;
            }
            self.verdicts.pop_front();
        }
    }

    fn encode_and_submit(&mut self) -> Option<SubmissionIndex> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = None;
        for command in self.commands.drain(..) {
            match command {
                QueuedCommand::Dispatch { pipeline, operands, params, groups } => {
                    let begin =
                        || encoder.begin_compute_pass(&Default::default()).forget_lifetime();
                    let pass = pass.get_or_insert_with(begin);
                    pass.set_pipeline(&pipeline.compiled);
                    pass.set_bind_group(0, &self.common[usize::from(pipeline.reports)], &[params]);
                    pass.set_bind_group(1, &operands, &[]);
                    pass.dispatch_workgroups(groups, 1, 1);
                }
                QueuedCommand::Copy { from, to, bytes } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(
                        &from.0,
                        from.1 as u64,
                        &to.0,
                        to.1 as u64,
                        bytes as u64,
                    );
                }
            }
        }
        drop(pass);
        if !self.params.is_empty() {
            self.queue.write_buffer(&self.uniforms, 0, &self.params);
            self.params.clear();
        }
        self.number += 1;
        self.work = 0;
        self.queue.submit([encoder.finish()])
    }

    /// They keep their buffers alive.
    pub fn forget_bind_groups(&mut self) {
        self.bind_groups.clear();
    }
}
