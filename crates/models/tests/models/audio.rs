//! Reading and resampling sound.

use std::f64::consts::TAU;
use std::fs;

use rushlight_models::Audio;

use super::*;

fn tone(hertz: f64, rate: u32, len: usize) -> Vec<f32> {
    (0..len).map(|at| (TAU * hertz * at as f64 / f64::from(rate)).sin() as f32).collect()
}

/// A WAV file of 16-bit samples, in two channels at 8 kHz.
fn stereo(samples: &[i16]) -> Vec<u8> {
    let size = 2 * samples.len() as u32;
    let mut file = [b"RIFF", &(36 + size).to_le_bytes()[..], b"WAVEfmt "].concat();
    file.extend([16u32, 0x2_0001, 8000, 32_000, 0x10_0004].map(u32::to_le_bytes).concat());
    file.extend([*b"data", size.to_le_bytes()].concat());
    file.extend(samples.iter().flat_map(|sample| sample.to_le_bytes()));
    file
}

#[test]
fn channels_are_averaged_and_a_file_that_is_cut_off_gives_its_start() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, file) =
        (folder.path().join("sound"), stereo(&[16_384, 0, -8192, -8192].repeat(4000)));
    fs::write(&path, &file)?;
    let audio = Audio::read(&path)?;
    assert_eq!((audio.samples(), audio.seconds()), (&[0.25, -0.25].repeat(4000)[..], 1.0));
    fs::write(&path, &file[..file.len() / 2])?;
    let start = Audio::read(&path)?;
    assert!(start.seconds() > 0.4 && audio.samples().starts_with(start.samples()));
    fs::write(&path, "not sound")?;
    assert_refused(Audio::read(&path), "sound: it cannot be read as WAV");
    assert_refused(Audio::new(vec![0.0, f32::NAN], 8000), "sample 1 is NaN");
    assert_refused(Audio::new(vec![0.0], 0), "a rate of 0 Hz");
    Ok(())
}

#[test]
fn resampling_keeps_a_tone_and_removes_what_the_new_rate_cannot_hold() -> Result<()> {
    for (rate, hertz, kept) in [(44_100, 6000.0, 1.0), (8000, 3000.0, 1.0), (48_000, 9000.0, 0.0)] {
        let audio = Audio::new(tone(hertz, rate, rate as usize / 10), rate)?.resampled(16_000)?;
        assert_eq!((audio.rate(), audio.samples().len()), (16_000, 1600));
        // Its amplitude at that frequency, and in all, away from the ends.
        let middle = &audio.samples()[400..1200];
        let along = |wave: fn(f64) -> f64| {
            let terms = (0..)
                .zip(middle)
                .map(|(at, &x)| f64::from(x) * wave(TAU * hertz * f64::from(at) / 16e3));
            terms.sum::<f64>() / 400.0
        };
        let all = (middle.iter().map(|&x| f64::from(x * x)).sum::<f64>() / 400.0).sqrt();
        for amplitude in [along(f64::sin).hypot(along(f64::cos)), all] {
            assert!((amplitude - kept).abs() < 1e-3, "{amplitude} from {hertz} Hz at {rate} Hz");
        }
    }
    assert_eq!(Audio::new(vec![0.5], 48_000)?.resampled(16_000)?.samples().len(), 1);
    Ok(())
}
