//! The CPU's routines for selecting, resampling and CTC, against the definitions that the reference
//! backend runs: eager, compiled and under `vmap`.

use rushlight::autograd::{GradOptions, grad};
use rushlight::func::vmap;
use rushlight::nn::{GridPadding, GridSampleOptions, InterpolateOptions, Interpolation};
use rushlight::prelude::*;

use crate::assert_same;

/// The result, and its first and second derivatives by the first `tracked` inputs.
fn with_derivatives(
    f: &dyn Fn(&[Tensor]) -> Result<Tensor>,
    inputs: &[Tensor],
    tracked: usize,
) -> Result<Vec<Tensor>> {
    let mut inputs = inputs.to_vec();
    for input in &mut inputs[..tracked] {
        *input = input.with_grad()?;
    }
    let mut results = vec![f(&inputs)?.detach()];
    for input in &inputs[..tracked] {
        let of = |y: Tensor, create_graph| {
            let options = GradOptions::default().create_graph(create_graph).allow_unused(true);
            grad(&[&y.sin().sum(..)?], &[input], options).map(|mut grads| grads.remove(0))
        };
        results.push(of(f(&inputs)?, false)?);
        let first = of(f(&inputs)?, true)?;
        if first.requires_grad() {
            results.push(of(first.map(|x| x * 0.125), false)?);
        }
    }
    Ok(results)
}

fn agrees(
    inputs: &[Tensor],
    tracked: usize,
    f: impl Fn(&[Tensor]) -> Result<Tensor> + Sync,
) -> Result<()> {
    let moved = inputs.iter().map(|x| x.to(Device::reference())).collect::<Result<Vec<_>>>()?;
    let expected = with_derivatives(&f, &moved, tracked)?;
    let compiled = compile(|inputs: &[Tensor]| with_derivatives(&f, inputs, tracked));
    for found in [with_derivatives(&f, inputs, tracked)?, compiled.call(inputs)?] {
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_same(found, expected));
    }
    let of_first = |x: &Tensor| f(&[std::slice::from_ref(x), &inputs[1..]].concat());
    let examples = Tensor::stack(&[inputs[0].zeros_like(), inputs[0].clone()], 0)?;
    assert_same(&vmap(of_first).call(&examples)?.select(0, 1)?, &expected[0]);
    Ok(())
}

/// Many ties, both zeros, and a few NaN and infinities.
fn rough(shape: [usize; 2]) -> Result<Tensor> {
    let x = (Tensor::randn(shape)? * 8).round();
    Ok(x.map(|x| x.eq(22).select(f64::NAN, x.eq(-19).select(f64::NEG_INFINITY, x))))
}

#[test]
fn selection_gives_the_places_of_a_stable_sort() -> Result<()> {
    manual_seed(0)?;
    let rising = Tensor::arange(700)?.reshape([1, 700])?;
    for x in [rough([3, 700])?, rough([41, 3])?.t()?, rising] {
        for dtype in
            [DType::F32, DType::F64, DType::BF16, DType::F16, DType::I64, DType::I32, DType::U8]
        {
            let x = x.to(dtype)?;
            let (up, down, len) = (x.argsort(1)?, x.argsort_descending(1)?, x.size(1)?);
            assert_same(&up, &x.to(Device::reference())?.argsort(1)?);
            for k in [2, 9, len / 4] {
                assert_same(&x.topk(k, 1)?.1, &down.narrow(1, 0, k)?);
                assert_same(&x.t()?.bottomk(k, 0)?.1.t()?, &up.narrow(1, 0, k)?);
            }
        }
    }
    let x = [rough([6, 100])?];
    agrees(&x, 0, |x| Ok(x[0].median_dim(1)?.1))?;
    agrees(&x, 0, |x| x[0].quantile_with(&[0.9, 0.0, 0.5], 1, Default::default()))?;
    agrees(&[Tensor::randn([40, 2])?], 1, |x| x[0].topk(3, 0)?.0.try_add(x[0].quantile(0.3, 0)?))
}

#[test]
fn a_sort_tells_apart_doubles_that_share_their_leading_bits() -> Result<()> {
    manual_seed(0)?;
    for len in [100, 5000] {
        let near = Tensor::randint(0, 50, len)?.to(DType::F64)? * f64::EPSILON + 1.0;
        let x = near * (Tensor::randint(0, 2, len)? * 2 - 1);
        assert!(x.argsort(0)?.equal(&x.to(Device::reference())?.argsort(0)?.to(Device::cpu())?)?);
    }
    Ok(())
}

#[test]
fn a_search_follows_its_definition() -> Result<()> {
    manual_seed(0)?;
    for (sorted, values) in [([3, 100], [3, 21]), ([1, 1], [1, 5]), ([2, 64], [2, 8])] {
        let operands = [rough(values)?, rough(sorted)?.sort(1)?.0];
        for dtype in [DType::F32, DType::F64, DType::BF16, DType::I32] {
            let x = [operands[0].to(dtype)?, operands[1].to(dtype)?];
            agrees(&x, 0, |x| x[1].searchsorted(&x[0]))?;
            agrees(&x, 0, |x| x[1].select(0, 0)?.searchsorted_right(&x[0]))?;
        }
    }
    Ok(())
}

#[test]
fn resizing_follows_its_definition() -> Result<()> {
    manual_seed(0)?;
    let by = |mode| InterpolateOptions::default().mode(mode);
    let channels_last = Tensor::randn([1, 4, 19, 3])?.permute([0, 3, 1, 2])?;
    for x in [Tensor::randn([2, 2, 5, 19])?, channels_last] {
        for (size, options) in [
            ([6, 70], by(Interpolation::Bilinear)),
            ([7, 3], by(Interpolation::Bicubic).align_corners(true)),
            ([2, 7], by(Interpolation::Bilinear).antialias(true)),
        ] {
            agrees(std::slice::from_ref(&x), 1, |x| x[0].interpolate(size, options))?;
        }
    }
    Ok(())
}

#[test]
fn sampling_a_grid_follows_its_definition() -> Result<()> {
    manual_seed(0)?;
    let image = [Tensor::randn([2, 3, 4, 3])? * 0.3, Tensor::randn([2, 3, 6, 2])?];
    let volume = [Tensor::randn([1, 18, 2, 1, 3])? * 0.1, Tensor::randn([1, 2, 1, 2, 3])?];
    for padding in [GridPadding::Zeros, GridPadding::Border, GridPadding::Reflection] {
        let options = GridSampleOptions::default().padding_mode(padding);
        agrees(&image, 2, |x| x[0].grid_sample(&x[1], options))?;
        agrees(&image, 1, |x| x[0].grid_sample(&x[1], options.mode(Interpolation::Nearest)))?;
        agrees(&volume, 2, |x| x[0].grid_sample(&x[1], options.align_corners(true)))?;
    }
    Ok(())
}

#[test]
fn ctc_follows_its_definition() -> Result<()> {
    manual_seed(0)?;
    let logits = Tensor::randn([14, 4, 5])?;
    let inputs =
        [logits, Tensor::randint(1, 5, [4, 9])?, tensor![14, 3, 0, 9], tensor![9, 5, 0, 2]];
    let options = nn::CtcOptions::default().zero_infinity(true);
    agrees(&inputs, 1, |x| nn::ctc_loss_with(&x[0].log_softmax(2)?, &x[1], &x[2], &x[3], options))
}
