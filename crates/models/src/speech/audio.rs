//! Sound: one channel of samples, from a file or from memory.

use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::path::Path;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType};
use rushlight::__private::warn;
use rushlight::{Error, ErrorKind, Result};
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::TrackType;
use symphonia::core::io::MediaSourceStream;

use crate::error::{about, bail, ensure};

/// In hertz. Recordings of speech lie well inside.
const RATES: std::ops::RangeInclusive<u32> = 1_000..=768_000;
/// Twelve hours at 48 kHz, which take 8 GiB.
const MAX_SAMPLES: usize = 1 << 31;
/// The length of the resampler's filter, in samples at the lower of the two rates.
const FILTER_LENGTH: f64 = 128.0;
/// The samples that it takes at a time.
const RESAMPLER_CHUNK: usize = 4096;

/// One channel of sound, with samples from about -1 to 1.
#[derive(Clone, PartialEq)]
pub struct Audio {
    samples: Vec<f32>,
    rate: u32,
}

impl Audio {
    /// Sound with `rate` samples in each second.
    pub fn new(samples: Vec<f32>, rate: u32) -> Result<Self> {
        let least = RATES.start();
        let most = RATES.end();
        ensure!(RATES.contains(&rate), Argument, "a rate of {rate} Hz is not {least} to {most}");
        if let Some(at) = samples.iter().position(|sample| !sample.is_finite()) {
            bail!(Argument, "sample {at} is {}", samples[at]);
        }
        Ok(Self { samples, rate })
    }

    /// Reads WAV, FLAC, MP3, Ogg Vorbis or AAC in MP4, and averages the channels. Where a file is
    /// damaged or cut off, it warns, and gives the rest.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        decode(path).map_err(about(path.display()))
    }

    /// The samples.
    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    /// The samples in each second.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// Its length in seconds.
    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// The same sound at another `rate`, through a windowed sinc filter.
    pub fn resampled(&self, rate: u32) -> Result<Self> {
        let silence = Self::new(Vec::new(), rate)?;
        if self.samples.is_empty() {
            return Ok(silence);
        }
        if rate == self.rate {
            return Ok(self.clone());
        }
        let ratio = f64::from(rate) / f64::from(self.rate);
        let len = self.samples.len();
        ensure!(len as f64 * ratio <= MAX_SAMPLES as f64, Argument, "{}", too_long());
        let filter = SincInterpolationParameters::default()
            .sinc_len((FILTER_LENGTH / ratio.min(1.0)) as usize)
            .interpolation(SincInterpolationType::Linear);
        let resampler = Async::new_sinc(ratio, 1.0, &filter, RESAMPLER_CHUNK, 1, FixedAsync::Input);
        let input = InterleavedSlice::new(&self.samples, 1, len).map_err(failure)?;
        let output = resampler.map_err(failure)?.process_all(&input, len, None).map_err(failure)?;
        Ok(Self { samples: output.take_data(), rate })
    }
}

fn decode(path: &Path) -> Result<Audio> {
    let stream = MediaSourceStream::new(Box::new(File::open(path)?), Default::default());
    let probe = symphonia::default::get_probe();
    let found = probe.probe(&Default::default(), stream, Default::default(), Default::default());
    let mut format = found.map_err(unreadable)?;
    let track = format.default_track(TrackType::Audio);
    let track = track.and_then(|track| Some((track.id, track.codec_params.as_ref()?.audio()?)));
    let Some((id, parameters)) = track else { bail!(Format, "it has no track of sound") };
    let mut rate = parameters.sample_rate;
    let decoder =
        symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default());
    let mut decoder = decoder.map_err(unreadable)?;

    let mut samples = Vec::new();
    let mut frames = Vec::<f32>::new();
    let mut damaged = 0;
    loop {
        let packet = match format.next_packet() {
            Ok(Some(packet)) if packet.track_id == id => packet,
            Ok(Some(_)) => continue,
            Ok(None) => break,
            // A recorder that writes to a pipe, or is stopped, leaves a header that promises more.
            Err(Fault::IoError(why)) if why.kind() == io::ErrorKind::UnexpectedEof => {
                warn(format_args!("{} ends before its header says", path.display()));
                break;
            }
            Err(why) => return Err(failure(why)),
        };
        let decoded = match decoder.decode(&packet) {
            Err(Fault::DecodeError(_) | Fault::IoError(_)) => {
                damaged += 1;
                continue;
            }
            other => other.map_err(failure)?,
        };
        let own_rate = decoded.spec().rate();
        let channels = decoded.spec().channels().count().max(1);
        ensure!(samples.is_empty() || rate == Some(own_rate), Unsupported, "its rate changes");
        rate = Some(own_rate);
        decoded.copy_to_vec_interleaved(&mut frames);
        ensure!(samples.len() + frames.len() / channels <= MAX_SAMPLES, Format, "{}", too_long());
        samples.try_reserve(frames.len()).or_else(|why| bail!(OutOfMemory, "{why}"))?;
        let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        samples.extend(frames.chunks_exact(channels).map(mean));
    }
    if damaged > 0 {
        ensure!(!samples.is_empty(), Format, "all of its sound is damaged");
        warn(format_args!("{}: {damaged} damaged packets are left out", path.display()));
    }
    Audio::new(samples, rate.unwrap_or(0))
}

fn too_long() -> String {
    format!("the sound has over {MAX_SAMPLES} samples")
}

fn unreadable(why: Fault) -> Error {
    failure(format_args!("it cannot be read as WAV, FLAC, MP3, Ogg Vorbis or AAC ({why})"))
}

fn failure(why: impl Display) -> Error {
    Error::new(ErrorKind::Format, format_args!("{why}"))
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({} samples at {} Hz)", self.samples.len(), self.rate)
    }
}
