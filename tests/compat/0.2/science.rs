//! Linear algebra, Fourier transforms, distributions, statistics and sparse matrices.

use std::f64::consts::{LN_2, PI};

use rushlight::distributions::*;
use rushlight::prelude::*;
use rushlight::{FftNorm, FftOptions, SparseTensor, StftOptions, TriangularOptions};

use super::support::{close, recorded, wave};

#[test]
fn linear_algebra() -> Result<()> {
    let (matrix, sides) = (tensor![[5.0, 4.0], [4.0, 5.0]], tensor![[13.0], [14.0]]);
    close(&sides.cholesky_solve(&matrix.cholesky()?)?, &[1.0, 2.0]);
    close(&matrix.lstsq(&sides)?, &[1.0, 2.0]);
    close(&matrix.pinv()?.matmul(&sides)?, &[1.0, 2.0]);
    let upper = TriangularOptions::default().upper(true);
    let (q, r) = matrix.qr()?;
    close(&r.solve_triangular(&q.mt()?.matmul(&sides)?, upper)?, &[1.0, 2.0]);
    close(&matrix.eigh()?.0, &[1.0, 9.0]);
    close(&matrix.svd()?.1, &[9.0, 1.0]);
    close(&matrix.slogdet()?.1, &[9f64.ln()]);
    close(&matrix.matrix_norm(2.0, [0, 1])?, &[9.0]);
    close(&matrix.matrix_power(2)?, &[41.0, 40.0, 40.0, 41.0]);
    close(&tensor![[0.0, 2.0], [0.0, 0.0]].matrix_exp()?, &[1.0, 2.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn complex_numbers_and_transforms() -> Result<()> {
    let z = Tensor::complex(&tensor![3.0], &tensor![4.0])?;
    close(&(&z * z.conj()).view_as_real()?, &[25.0, 0.0]);
    let signal = tensor![1.0, 2.0, 3.0, 4.0];
    let spectrum = signal.rfft(-1)?;
    close(&spectrum.real(), &[10.0, -2.0, -2.0]);
    close(&spectrum.imag(), &[0.0, 2.0, 0.0]);
    close(&spectrum.irfft(-1)?, &[1.0, 2.0, 3.0, 4.0]);
    let unitary = FftOptions::default().norm(FftNorm::Ortho);
    close(&signal.fft_with(-1, unitary)?.abs().square().sum(..)?, &[30.0]);

    let frames = StftOptions::default().hop_length(2).window(&Tensor::hann_window(8)?);
    let sound = wave(&[16])?;
    close(&sound.stft(8, frames.clone())?.istft(8, frames)?, &sound.to_vec()?);
    Ok(())
}

#[test]
fn distributions() -> Result<()> {
    let normal = Normal::new(0.0, 1.0)?;
    close(&normal.log_prob(&tensor![0.0])?, &[-0.5 * (2.0 * PI).ln()]);
    close(&kl_divergence(&normal, &Normal::new(2.0, 1.0)?)?, &[2.0]);
    close(&Categorical::from_logits(&tensor![0.0, 0.0])?.entropy()?, &[LN_2]);
    close(
        &Independent::new(Bernoulli::from_probs(tensor![0.5, 0.5])?, 1)?.entropy()?,
        &[2.0 * LN_2],
    );
    close(&Beta::new(1.0, 3.0)?.mean()?, &[0.25]);
    close(&Poisson::new(3.0)?.variance()?, &[3.0]);
    close(&Dirichlet::new(&tensor![1.0, 2.0])?.rsample(())?.sum(..)?, &[1.0]);

    let centre = tensor![1.0, 2.0].with_grad()?;
    let draws = MultivariateNormal::new(&centre, &Tensor::eye(2)?)?.rsample(5)?;
    close(draws.sum(..)?.backward()?.of(&centre)?, &[5.0, 5.0]);
    manual_seed(1)?;
    recorded("gamma draws", &Gamma::new(2.0, 1.0)?.sample(3)?);
    Ok(())
}

#[test]
fn statistics_and_sparse_matrices() -> Result<()> {
    let x = tensor![4.0, 1.0, 4.0, 2.0];
    close(&x.median()?, &[2.0]);
    close(&x.quantile(0.5, ..)?, &[3.0]);
    close(&x.unique()?.2, &[1.0, 1.0, 2.0]);
    close(&x.histc(2, 0.0, 6.0)?, &[2.0, 2.0]);
    close(&x.cov()?, &[2.25]);
    close(&x.lgamma().exp(), &[6.0, 1.0, 6.0, 1.0]);

    let sparse = SparseTensor::coo(&tensor![[1, 0], [0, 3]], &tensor![2.0, -1.0], [2, 4])?;
    close(&sparse.coalesce()?.mm(&x.unsqueeze(1)?)?, &[-2.0, 8.0]);
    let mut table = Tensor::zeros([3])?;
    table.index_put_(1, 5)?;
    close(&table, &[0.0, 5.0, 0.0]);
    Ok(())
}
