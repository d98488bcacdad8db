//! Timing each kernel, and laying it to the op that ran it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;
use std::time::Instant;

use rushlight_kernel::Spec;
use serde_json::json;

use crate::context::{self, Ambient, Site, ambient};
use crate::{Device, Result, trace};

ambient! {
    Current: Option<Box<Recorder>> = None;
}

struct Recorder {
    started: Instant,
    events: Vec<Event>,
}

#[derive(Clone, Debug)]
struct Event {
    what: What,
    site: Option<Site>,
    start: Duration,
    time: Duration,
}

#[derive(Clone, Debug)]
enum What {
    Kernel { name: &'static str, bytes: usize },
    Fallback,
    Span(String),
}

/// Runs `f`, timing every kernel that this thread launches, eager or compiled. It waits for the
/// device after each, so the whole is slower than without it.
///
/// ```
/// # use rushlight::prelude::*;
/// use rushlight::inspect::{profile, span};
/// let x = Tensor::randn([64, 64])?;
/// let (result, profile) = profile(|| span("square", || x.matmul(&x)));
/// assert_eq!(result?.shape(), [64, 64]);
/// println!("{profile}");
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn profile<T>(f: impl FnOnce() -> T) -> (T, Profile) {
    let recorder = Box::new(Recorder { started: Instant::now(), events: Vec::new() });
    Current::scoped(Some(recorder), || {
        let result = f();
        let recorder = Current::with(Option::take);
        (result, Profile { events: recorder.map(|recorder| recorder.events).unwrap_or_default() })
    })
}

/// Runs `f` as a span called `name` in the profile, if one is being taken. A span inside a
/// compiled function times only its tracing, so put it around the call.
pub fn span<T>(name: &str, f: impl FnOnce() -> T) -> T {
    if !is_profiling() {
        return f();
    }
    let start = Instant::now();
    let result = f();
    note(What::Span(name.into()), start);
    result
}

pub(crate) fn is_profiling() -> bool {
    Current::with(|recorder| recorder.is_some())
}

/// Notes that an op did without its fused kernel. In a trace, each replay will note it.
pub(crate) fn note_fallback() {
    let site = context::site();
    if trace::with_trace(|trace| trace.fallbacks.push(site)).is_none() && is_profiling() {
        note(What::Fallback, Instant::now());
    }
}

/// Runs a kernel on `operands`, and notes it in the profile if there is one.
#[inline]
pub(crate) fn timed<'a, T>(
    device: Device,
    name: &'static str,
    operands: impl Iterator<Item = &'a Spec>,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start = is_profiling().then(Instant::now);
    let result = run()?;
    if let Some(start) = start {
        device.synchronize()?;
        note(What::Kernel { name, bytes: operands.map(stored_bytes).sum() }, start);
    }
    Ok(result)
}

fn stored_bytes(spec: &Spec) -> usize {
    let sizes =
        spec.layout.dims().filter(|&(size, stride)| stride != 0 || size == 0).map(|dim| dim.0);
    sizes.product::<usize>() * spec.dtype.size()
}

fn note(what: What, start: Instant) {
    let time = start.elapsed();
    let site = context::site();
    Current::with(|recorder| {
        if let Some(recorder) = recorder {
            let start = start.saturating_duration_since(recorder.started);
            recorder.events.push(Event { what, site, start, time });
        }
    });
}

/// What [`profile`] measured. It prints as a table.
#[derive(Clone, Debug)]
pub struct Profile {
    events: Vec<Event>,
}

/// The totals for one op or span.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The op, such as `linear` or `linear (backward)`, or the span.
    pub name: String,
    /// How many kernels the op ran, or how often the span was entered.
    pub calls: usize,
    /// Their time.
    pub time: Duration,
    /// The bytes that the kernels read and wrote.
    pub bytes: usize,
    /// How often the device had no fused kernel for the op, and plain ones stood in.
    pub fallbacks: usize,
}

impl Event {
    fn name(&self) -> String {
        match (&self.what, self.site) {
            (What::Span(name), _) => name.clone(),
            (_, Some(site)) => site.to_string(),
            (_, None) => "copy".into(),
        }
    }
}

impl Profile {
    /// A row for each op, the slowest first. A fused kernel counts towards one of its ops.
    pub fn ops(&self) -> Vec<Row> {
        self.rows(false)
    }

    /// A row for each name of a [`span`], the slowest first.
    pub fn spans(&self) -> Vec<Row> {
        self.rows(true)
    }

    /// The timeline as JSON, which Perfetto and `chrome://tracing` open.
    pub fn to_chrome_trace(&self) -> String {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let events = self.events.iter().map(|event| {
            let (category, bytes) = match event.what {
                What::Kernel { name, bytes } => (name, Some(bytes)),
                What::Fallback => ("fallback", None),
                What::Span(_) => ("span", None),
            };
            json!({
                "name": event.name(), "cat": category, "ph": "X", "pid": 0, "tid": 0,
                "ts": micros(event.start), "dur": micros(event.time),
                "args": { "bytes": bytes, "at": event.site.map(|site| site.location.to_string()) },
            })
        });
        json!({ "traceEvents": events.collect::<Vec<_>>() }).to_string()
    }

    fn rows(&self, spans: bool) -> Vec<Row> {
        let mut rows = BTreeMap::<String, Row>::new();
        for event in self.events.iter().filter(|event| matches!(event.what, What::Span(_)) == spans)
        {
            let row = rows.entry(event.name()).or_default();
            match event.what {
                What::Fallback => row.fallbacks += 1,
                _ => (row.calls, row.time) = (row.calls + 1, row.time + event.time),
            }
            if let What::Kernel { bytes, .. } = event.what {
                row.bytes += bytes;
            }
        }
        let mut rows: Vec<_> = rows.into_iter().map(|(name, row)| Row { name, ..row }).collect();
        rows.sort_by_key(|row| core::cmp::Reverse(row.time));
        rows
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ops = self.ops();
        let spans = self.spans();
        let width =
            ops.iter().chain(&spans).map(|row| row.name.chars().count()).fold(4, usize::max);
        let ms = |row: &Row| row.time.as_secs_f64() * 1e3;
        let total = ops.iter().map(ms).sum::<f64>().max(f64::MIN_POSITIVE);
        write!(
            f,
            "{:width$} {:>10} {:>8} {:>6} {:>10} fallbacks",
            "op", "ms", "calls", "share", "MiB"
        )?;
        for row in &ops {
            let share = 100.0 * ms(row) / total;
            let mib = row.bytes as f64 / f64::from(1 << 20);
            let Row { name, calls, fallbacks, .. } = row;
            write!(
                f,
                "\n{name:width$} {:10.3} {calls:8} {share:5.1}% {mib:10.2} {fallbacks:9}",
                ms(row)
            )?;
        }
        if !spans.is_empty() {
            write!(f, "\n\n{:width$} {:>10} {:>8}", "span", "ms", "calls")?;
        }
        spans
            .iter()
            .try_for_each(|row| write!(f, "\n{:width$} {:10.3} {:8}", row.name, ms(row), row.calls))
    }
}
