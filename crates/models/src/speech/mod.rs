//! Speech to text. Whisper hears a window of fixed length, and says by its timestamps how far it
//! got; the next window starts there.

mod audio;
mod languages;
mod prompt;
mod spectrogram;
mod timestamps;

use std::path::Path;

pub use audio::Audio;
use prompt::Prompter;
use rushlight::__private::setters;
use rushlight::prelude::*;
use spectrogram::Spectrogram;
use timestamps::Span;

use crate::error::{about, bail, ensure, unsupported_architecture};
use crate::seq2seq::FRAMES_PER_POSITION;
use crate::{EncoderDecoder, GenerateOptions, Predictor, Pretrained, Tokenizer};

/// A Whisper with its tokenizer and its way of preparing sound.
///
/// ```no_run
/// use rushlight_models::{Audio, Pretrained, TranscribeOptions, Transcriber};
///
/// let whisper = Transcriber::load(&Pretrained::open("openai/whisper-tiny")?)?;
/// let transcript = whisper.transcribe(&Audio::read("talk.mp3")?, &TranscribeOptions::default())?;
/// println!("{}", transcript.text);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transcriber {
    /// The model, to train or to give a LoRA.
    pub model: EncoderDecoder,
    /// Its tokenizer.
    pub tokenizer: Tokenizer,
    spectrogram: Spectrogram,
    prompter: Prompter,
}

/// The options of [`Transcriber::transcribe`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TranscribeOptions {
    language: Option<String>,
    translate: bool,
    timestamps: bool,
    prompt: String,
    condition_on_prev_tokens: Option<bool>,
    generation: Option<GenerateOptions>,
}

setters! { TranscribeOptions:
    /// The language that is spoken, by its code or its name in English. By default the model hears
    /// which it is.
    language: &str => Some(language.into());
    /// Writes English, whatever is spoken.
    translate: bool;
    /// Has the model time its segments even in sound that fits one window.
    timestamps: bool;
    /// Text that the model takes as said before the sound, which sets the spelling of names.
    #[doc(alias = "prompt_ids", alias = "initial_prompt")]
    prompt: &str => prompt.into();
    /// Has each window continue the text of the earlier ones, in place of the model's own setting.
    condition_on_prev_tokens: bool => Some(condition_on_prev_tokens);
    /// How each window's tokens are chosen, in place of [`Transcriber::generate_options`].
    generation: GenerateOptions => Some(generation);
}

/// What was said.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// All of it.
    pub text: String,
    /// The code of its language, if the model knows several.
    pub language: Option<String>,
    /// Its parts, in order.
    pub segments: Vec<Segment>,
}

/// A part of a [`Transcript`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// When it starts, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// Its text, with any space that the model wrote before it.
    pub text: String,
    /// The tokens of that text.
    pub tokens: Vec<u32>,
}

impl Transcriber {
    /// Loads a model onto the current device, in f32.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let model_type = files.config()?.get::<String>("model_type").map_err(about(files))?;
        let unsupported = || about(files)(unsupported_architecture(&model_type, "a speech model"));
        if model_type != "whisper" {
            return Err(unsupported());
        }
        let model = EncoderDecoder::load_as(files, dtype)?;
        let window = model.window().ok_or_else(unsupported)?;
        let spectrogram = Spectrogram::load(files, window).map_err(about(files))?;
        let prompter = Prompter::new(&model).map_err(about(files))?;
        Ok(Self { model, tokenizer: Tokenizer::load(files)?, spectrogram, prompter })
    }

    /// Writes all of it into `folder`, for [`load`](Self::load) and for `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)?;
        self.spectrogram.config.save(&folder.as_ref().join(spectrogram::FILE))
    }

    /// The model's own options. As in `transformers`, they draw nothing, whatever its files say.
    pub fn generate_options(&self) -> GenerateOptions {
        self.model.generate_options().temperature(0.0).default_max_tokens(self.model.context())
    }

    /// The log-mel spectrogram `[mels, frames]` that the model reads, of at least one window.
    pub fn features(&self, audio: &Audio) -> Result<Tensor> {
        let spectrogram = &self.spectrogram;
        let device = self.model.device();
        rushlight::autocast(None, || {
            if audio.rate() == spectrogram.rate {
                return spectrogram.of(audio.samples(), device);
            }
            spectrogram.of(audio.resampled(spectrogram.rate)?.samples(), device)
        })
    }

    /// The speech in sound of any length and rate.
    pub fn transcribe(&self, audio: &Audio, options: &TranscribeOptions) -> Result<Transcript> {
        self.stream(audio, options, |_| Ok(()))
    }

    /// As [`transcribe`](Self::transcribe), and gives each segment to `on_segment` when it is made.
    /// An error from that ends the work.
    pub fn stream(
        &self,
        audio: &Audio,
        options: &TranscribeOptions,
        mut on_segment: impl FnMut(&Segment) -> Result<()>,
    ) -> Result<Transcript> {
        let mut transcript = Transcript::default();
        if audio.samples().is_empty() {
            return Ok(transcript);
        }
        let features = self.features(audio)?;
        let frames = features.size(1)?;
        let window = self.spectrogram.window;
        let gives_times = frames > window || options.timestamps || self.prompter.gives_times;
        let mut generation = self.search(options, gives_times)?;
        let mut session = self.model.session(&generation);
        let recalls = options.condition_on_prev_tokens.unwrap_or(self.prompter.recalls);
        let mut earlier = self.given_text(options)?;
        let mut task = Vec::new();
        let mut seek = 0;
        while seek < frames {
            let len = window.min(frames - seek);
            let heard = features.narrow(1, seek, len)?.pad([0, window - len])?.contiguous();
            let starts = session.read(&heard.unsqueeze(0)?, None)?;
            if task.is_empty() {
                task = self.prompter.prompt(&starts[0], options, gives_times, &mut session)?;
            }
            if recalls {
                earlier.drain(..earlier.len().saturating_sub(self.prompter.most_recalled));
            }
            let prompt = self.prompter.after(&earlier, &task);
            // The reference raises the limit again for each window.
            generation = generation.lengthened(prompt.len().min(self.prompter.most_recalled));
            let completion = session.generate(&[&prompt], &generation)?.swap_remove(0);
            let tokens = completion.content();
            let positions = len / FRAMES_PER_POSITION;
            let (spans, resume) = match self.prompter.timestamps {
                Some(timestamps) => timestamps.split(tokens, positions),
                None => (vec![Span { tokens, start: 0, end: positions }], None),
            };
            for span in spans {
                if recalls && let Some(timestamps) = self.prompter.timestamps {
                    earlier.extend(timestamps.recalled(span.tokens));
                }
                let segment = self.segment(&span, seek, audio.seconds())?;
                if !segment.tokens.is_empty() {
                    on_segment(&segment)?;
                    transcript.segments.push(segment);
                }
            }
            seek += resume.map_or(len, |position| position * FRAMES_PER_POSITION);
        }
        let tokens = transcript.segments.iter().flat_map(|segment| &segment.tokens).copied();
        transcript.text = self.tokenizer.decode(&Vec::from_iter(tokens))?.trim().into();
        transcript.language = self.prompter.language_of(&task);
        Ok(transcript)
    }

    /// The tokens of the options' prompt, which has a space before it as spoken text does.
    fn given_text(&self, options: &TranscribeOptions) -> Result<Vec<u32>> {
        let text = options.prompt.trim();
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let tokens = self.tokenizer.encode_bare(&format!(" {text}"))?;
        let is_text = tokens.iter().all(|&token| self.is_text(token));
        ensure!(is_text, Argument, "the prompt spells one of the model's special tokens");
        Ok(tokens)
    }

    fn is_text(&self, token: u32) -> bool {
        let is_time = self.prompter.timestamps.is_some_and(|timestamps| token >= timestamps.first);
        !is_time && !self.tokenizer.is_special(token)
    }

    fn search(&self, options: &TranscribeOptions, gives_times: bool) -> Result<GenerateOptions> {
        let generation = options.generation.clone().unwrap_or_else(|| self.generate_options());
        let count = generation.completions_per_prompt();
        ensure!(count == 1, Argument, "a transcript is one sample, and not {count}");
        if !gives_times {
            return Ok(generation);
        }
        let Some(timestamps) = self.prompter.timestamps else {
            bail!(Unsupported, "times, which long sound needs, need a `no_timestamps_token_id`")
        };
        Ok(generation.process_logits(move |_, new, scores| {
            timestamps.constrain(new, scores);
            Ok(())
        }))
    }

    /// From a span of the window that starts at frame `seek`, in sound of so many `seconds`.
    fn segment(&self, span: &Span, seek: usize, seconds: f64) -> Result<Segment> {
        let Spectrogram { hop, rate, .. } = self.spectrogram;
        let [start, end] = [span.start, span.end].map(|position| {
            let sample = (seek + position * FRAMES_PER_POSITION) * hop;
            seconds.min(sample as f64 / f64::from(rate))
        });
        let tokens: Vec<_> =
            span.tokens.iter().copied().filter(|&token| self.is_text(token)).collect();
        Ok(Segment { start, end, text: self.tokenizer.decode(&tokens)?, tokens })
    }
}
