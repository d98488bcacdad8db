//! Logs of training that TensorBoard reads.

mod event;

use alloc::format;
use alloc::vec;
use alloc::vec::Vec;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use ::image::ImageFormat;
use event::{Event, Histogram, Image, SessionLog, Summary, Value};

use crate::context::op;
use crate::data::image::Picture;
use crate::error::{bail, ensure};
use crate::ops::{self, Operand};
use crate::{DType, Device, Error, Result, Tensor};

/// The equal parts that a histogram's range is cut into. TensorBoard draws 30.
const BINS: usize = 120;

/// Writes scalars, images and histograms for `tensorboard --logdir`, as
/// `torch.utils.tensorboard.SummaryWriter`.
///
/// Each entry is in the file when its call returns, so there is nothing to flush, and a process
/// that is killed loses none. Threads may share a writer.
///
/// ```
/// # use rushlight::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// let log = rushlight::io::SummaryWriter::new(folder.path().join("runs/first"))?;
/// log.add_scalar("loss/train", 0.25, 0)?;
/// log.add_histogram("weights", &Tensor::randn([100])?, 0)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "tensorboard")]
pub struct SummaryWriter {
    path: PathBuf,
    /// The file, and the length of its whole records.
    file: Mutex<(File, u64)>,
}

impl SummaryWriter {
    /// Starts a new file in `folder`, which is made if need be. TensorBoard shows all the files
    /// of one folder as one run.
    #[track_caller]
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        op("SummaryWriter::new", || {
            // Readers take the files in order of name.
            let seconds = now().as_secs();
            let nanoseconds = now().subsec_nanos();
            let process = std::process::id();
            let path =
                folder.join(format!("events.out.tfevents.{seconds}.{nanoseconds:09}.{process}"));
            let open = || File::options().append(true).create_new(true).open(&path);
            let file = fs::create_dir_all(folder).and_then(|()| open()).map_err(at(folder))?;
            let writer = Self { path, file: Mutex::new((file, 0)) };
            let version = Event { file_version: Some("brain.Event:2".into()), ..Event::default() };
            writer.write(version, 0).map(|()| writer)
        })
    }

    /// As [`new`](Self::new), for a run that goes on from a checkpoint. What earlier files hold
    /// for `step` and later is hidden, since those steps are about to be taken again.
    #[doc(alias = "purge_step")]
    #[track_caller]
    pub fn resume(folder: impl AsRef<Path>, step: usize) -> Result<Self> {
        let writer = Self::new(folder)?;
        let start = || Event { session_log: Some(SessionLog::START), ..Event::default() };
        // TensorBoard takes the first start of a run for no restart, and hides nothing.
        op("SummaryWriter::resume", || (0..2).try_for_each(|_| writer.write(start(), step)))?;
        Ok(writer)
    }

    /// Logs a number, or a tensor of one element, as f32. A `/` in `tag` groups the plots.
    #[track_caller]
    pub fn add_scalar(&self, tag: &str, value: impl Operand, step: usize) -> Result<()> {
        op("add_scalar", || {
            let number = match value.value() {
                ops::Value::Tensor(tensor) => tensor.item::<f64>()?,
                ops::Value::Scalar(scalar) => scalar.to_f64(),
            };
            self.add(tag, Value { simple_value: Some(number as f32), ..Value::default() }, step)
        })
    }

    /// Logs a `[channels, height, width]` image, or the grid of a batch, as
    /// [`image::save`](crate::data::image::save) would write it.
    #[doc(alias = "add_images")]
    #[track_caller]
    pub fn add_image(&self, tag: &str, image: &Tensor, step: usize) -> Result<()> {
        op("add_image", || {
            let picture = Picture::of(image)?;
            let image = Image {
                height: picture.height,
                width: picture.width,
                colorspace: picture.color.channel_count().into(),
                encoded_image_string: picture.encode(ImageFormat::Png)?,
            };
            self.add(tag, Value { image: Some(image), ..Value::default() }, step)
        })
    }

    /// Logs how the elements of `values`, which must be finite, are spread.
    #[track_caller]
    pub fn add_histogram(&self, tag: &str, values: &Tensor, step: usize) -> Result<()> {
        op("add_histogram", || {
            let histogram = histogram(values).map_err(|e| e.within(format_args!("{tag:?}")))?;
            self.add(tag, Value { histo: Some(histogram), ..Value::default() }, step)
        })
    }

    fn add(&self, tag: &str, value: Value, step: usize) -> Result<()> {
        let summary = Summary { value: vec![Value { tag: tag.into(), ..value }] };
        self.write(Event { summary: Some(summary), ..Event::default() }, step)
    }

    fn write(&self, event: Event, step: usize) -> Result<()> {
        ensure!(
            !crate::trace::is_tracing(),
            Compile,
            "a replay would not repeat this; return the value, and log it outside the function"
        );
        let Ok(step) = i64::try_from(step) else { bail!(Argument, "step {step} is too large") };
        let record = Event { wall_time: now().as_secs_f64(), step, ..event }.to_record();
        let mut guard = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, whole) = &mut *guard;
        if let Err(error) = file.write_all(&record) {
            // Part of a record would hide all that follow it, once the disk has room again.
            _ = file.set_len(*whole);
            return Err(at(&self.path)(error));
        }
        *whole += record.len() as u64;
        Ok(())
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::from(error).within(format_args!("{}", path.display()))
}

fn histogram(values: &Tensor) -> Result<Histogram> {
    let values = values.detach().moved(Device::cpu())?.cast(DType::F64)?;
    ensure!(values.numel() > 0, Shape, "there are no values");
    let min = values.min()?.item::<f64>()?;
    let max = values.max()?.item::<f64>()?;
    ensure!((max - min).is_finite(), Argument, "the values hold NaN or an infinity");
    let bins = if min < max { BINS } else { 1 };
    let limit = |bin: usize| min + (max - min) * (bin as f64 / bins as f64);
    Ok(Histogram {
        min,
        max,
        num: values.numel() as f64,
        sum: values.sum(..)?.item()?,
        sum_squares: values.square().sum(..)?.item()?,
        bucket_limit: (1..=bins).map(limit).collect::<Vec<_>>(),
        bucket: values.histc(bins, min, max)?.to_vec()?,
    })
}
