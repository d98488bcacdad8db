//! Floats to blocks.

use rushlight::{BlockFormat, Quantized};

use super::*;

const WRITTEN: [BlockFormat; 10] = {
    use BlockFormat::*;
    [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K]
};

/// A bell curve with long tails, as weights have.
fn weights() -> Result<Tensor> {
    let weight = |i: u64| {
        let uniform = |seed: u64| ((i * i * seed + i * 12345) % 65521) as f32 / 65521.0 - 0.5;
        (uniform(7919) + uniform(104729) + uniform(1299709)) * (1.0 + uniform(611953))
    };
    Tensor::from_slice(&Vec::from_iter((1..=65536).map(weight)), [256, 256])
}

fn relative_error(values: &Tensor, format: BlockFormat) -> Result<f64> {
    let found = Quantized::from_tensor(values, format)?.dequantize(DType::F32)?.to_vec::<f64>()?;
    let values = values.to_vec::<f64>()?;
    let error: f64 = found.iter().zip(&values).map(|(a, b)| (a - b).powi(2)).sum();
    Ok((error / values.iter().map(|x| x * x).sum::<f64>()).sqrt())
}

/// The sums are of the bytes that the `gguf` package gives.
#[test]
fn the_formats_of_32_values_have_ggmls_bytes() -> Result<()> {
    let value = |i: i32| (f64::from((i * i * 7 + 13 * i) % 1009 - 400) / 977.0) as f32;
    let values = Tensor::from_slice(&Vec::from_iter((0..512).map(value)), 512)?;
    let sums: [u32; 5] = [0x6166fadf, 0x096097c3, 0xd6041a7f, 0x0b40a0fc, 0x99fc82c2];
    for (format, expected) in WRITTEN.into_iter().zip(sums) {
        let bytes = Quantized::from_tensor(&values, format)?.to_bytes()?;
        let sum =
            bytes.iter().fold(0u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        assert_eq!(sum, expected, "{format}");
    }
    Ok(())
}

/// The errors are those of GGML's own quantisers, on the same values.
#[test]
fn the_k_quants_err_no_more_than_ggmls() -> Result<()> {
    let errors = [0.30735, 0.15627, 0.07407, 0.03751, 0.01847];
    for (&format, theirs) in WRITTEN[5..].iter().zip(errors) {
        let ours = relative_error(&weights()?, format)?;
        assert!(ours < 1.01 * theirs, "{format} is off by {ours}, and GGML's by {theirs}");
    }
    Ok(())
}

#[test]
fn blocks_that_are_flat_tiny_or_of_one_sign_keep_their_values() -> Result<()> {
    let row = weights()?.narrow(0, 0, 1)?;
    for format in WRITTEN {
        for flat in [0.0, 1e-40, 1e-12] {
            let back = Quantized::from_tensor(&(&row * flat), format)?.dequantize(DType::F32)?;
            assert!(back.to_vec::<f32>()?.iter().all(|x| x.abs() < 1e-9), "{format} at {flat}");
        }
        for level in [3.0, -3.0] {
            let error = relative_error(&(row.zeros_like() + level), format)?;
            assert!(error < 0.002, "{format} is off by {error} at {level}");
            let error = relative_error(&(&row * 0.1 + level), format)?;
            // Four bits from −3 to 3 have steps of an eighth of that.
            assert!(error < 1.0 / 16.0, "{format} is off by {error} round {level}");
        }
    }
    Ok(())
}

#[test]
fn any_view_dtype_or_number_of_threads_gives_the_same_blocks() -> Result<()> {
    let values = weights()?.to(DType::BF16)?.t()?;
    let once = Quantized::from_tensor(&values.to(DType::F32)?.contiguous(), BlockFormat::Q5_0)?;
    // So many that they are cut into pieces, and shared among threads.
    let many = Quantized::from_tensor(&values.expand([65, 256, 256])?, BlockFormat::Q5_0)?;
    assert_eq!(many.shape(), [65, 256, 256]);
    assert!(many.to_bytes()? == once.to_bytes()?.repeat(65));
    Ok(())
}

#[test]
fn what_cannot_be_quantised_is_refused() -> Result<()> {
    let row = Tensor::ones([256])?;
    for format in WRITTEN {
        for wrong in [f64::NAN, f64::INFINITY, 1e30] {
            assert_refused(Quantized::from_tensor(&(&row * wrong), format), "too large");
        }
    }
    let refused =
        |values: &Tensor, format, why| assert_refused(Quantized::from_tensor(values, format), why);
    refused(&row.narrow(0, 0, 64)?, BlockFormat::Q4K, "not whole q4_k blocks of 256");
    refused(&row.to(DType::I32)?, BlockFormat::Q8_0, "expected floats");
    refused(&row, BlockFormat::Iq4Nl, "read, but not written");
    Ok(())
}
