//! What a device's [trial](super::trial) showed, which is kept between runs.

use alloc::format;
use alloc::string::String;
use core::fmt;
use core::hash::{BuildHasher, BuildHasherDefault};
use std::fs;
use std::hash::DefaultHasher;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::trial::Trial;
use super::{Device, num_threads};
use crate::{Error, Result};

/// Two GFLOP: a few milliseconds on a CPU, and more than the launches cost on a GPU.
const SIZE: usize = 1024;
/// The version of the stored form. Any other is tried again.
const FORMAT: u32 = 1;

/// How a device did on a short piece of work whose answers are known; see [`Device::verdict`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every answer was right.
    #[non_exhaustive]
    Right {
        /// The CPU's time over the device's.
        speedup: f64,
    },
    /// An answer was wrong.
    #[non_exhaustive]
    Wrong {
        /// The first kernel that gave one.
        kernel: String,
    },
}

impl Verdict {
    /// Whether the device was right and faster than the CPU, so that [`Device::best`] may pick it.
    pub fn is_fit(&self) -> bool {
        matches!(self, Self::Right { speedup } if *speedup > 1.0)
    }

    fn of(device: Device) -> rushlight_kernel::Result<Self> {
        let trial = Trial::new(device.0, SIZE)?;
        let on_cpu = Trial::new(Device::cpu().0, SIZE)?;
        let mut answers = trial.answers()?.into_iter().zip(on_cpu.answers()?);
        if let Some(((kernel, _), _)) = answers.find(|(found, known)| found != known) {
            return Ok(Self::Wrong { kernel: kernel.into() });
        }
        Ok(Self::Right { speedup: on_cpu.time()?.div_duration_f64(trial.time()?) })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Right { speedup } if self.is_fit() => {
                write!(f, "right, and {speedup:.1} times as fast as the CPU")
            }
            Self::Right { speedup } => {
                write!(f, "right, but {:.1} times as slow as the CPU", speedup.recip())
            }
            Self::Wrong { kernel } => write!(f, "gave a wrong answer in {kernel}"),
        }
    }
}

impl Device {
    /// What [`trial`](Self::trial) last found with this device, driver, CPU and release, or else
    /// what it finds now.
    pub fn verdict(self) -> Result<Verdict> {
        Record::of(self).load().map_or_else(|| self.trial(), Ok)
    }

    /// Runs a few kernels here and on the CPU, and compares their answers and their times. The
    /// verdict is kept in the cache folder. An error, such as a lack of memory, is not.
    pub fn trial(self) -> Result<Verdict> {
        let verdict = Verdict::of(self).map_err(Error::from_backend)?;
        Record::of(self).store(&verdict);
        Ok(verdict)
    }
}

/// The file for one verdict. Any fault in it only costs another trial.
struct Record {
    /// All that the verdict depends on.
    subject: String,
    path: Option<PathBuf>,
}

impl Record {
    fn of(device: Device) -> Self {
        let gpu = format!("{device}: {}; {}", device.description(), device.driver());
        let cpu = format!("{}, {} threads", Device::cpu().description(), num_threads());
        let subject = format!("{}; {gpu}; {cpu}", env!("CARGO_PKG_VERSION"));
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(&subject);
        let folder = rushlight_system::cache_folder().map(|folder| folder.join("devices"));
        Self { subject, path: folder.map(|folder| folder.join(format!("{name:016x}.json"))) }
    }

    fn load(&self) -> Option<Verdict> {
        let stored: Value = serde_json::from_slice(&fs::read(self.path.as_ref()?).ok()?).ok()?;
        if stored["format"] != FORMAT || stored["subject"] != self.subject {
            return None;
        }
        match stored["wrong"].as_str() {
            Some(kernel) => Some(Verdict::Wrong { kernel: kernel.into() }),
            None => Some(Verdict::Right { speedup: stored["speedup"].as_f64()? }),
        }
    }

    fn store(&self, verdict: &Verdict) -> Option<()> {
        let mut stored = json!({ "format": FORMAT, "subject": self.subject });
        match verdict {
            Verdict::Right { speedup } => stored["speedup"] = json!(speedup),
            Verdict::Wrong { kernel } => stored["wrong"] = json!(kernel),
        }
        let path = self.path.as_ref()?;
        fs::create_dir_all(path.parent()?).ok()?;
        fs::write(path, format!("{stored:#}\n")).ok()
    }
}
