//! The corners of the everyday ops. The values are PyTorch's.

use rushlight::autograd::{GradOptions, grad, gradcheck};
use rushlight::io;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, gradient, on_each_device};

#[test]
fn logarithms_of_exact_powers_are_exact() -> Result<()> {
    on_each_device(|| {
        let powers = Tensor::arange(60.0)? - 30;
        assert!(powers.exp2().log2().equal(&powers)?);
        assert!(tensor![1.0, 10.0, 1e3, 1e6].log10().equal(&tensor![0.0, 1.0, 3.0, 6.0])?);
        let wide = Tensor::arange(2001.0)?.to(DType::F64)? - 1000;
        assert!(wide.exp2().log2().equal(&wide)?);
        let tens = Vec::from_iter((0..23).map(|power| 10f64.powi(power)));
        let powers = Tensor::arange(23.0)?.to(DType::F64)?;
        assert!(Tensor::from_slice(&tens, 23)?.log10().equal(&powers)?);
        Ok(())
    })
}

#[test]
fn integers_that_are_counted_have_the_distinct_values_of_a_sort() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::randint(-20, 20, [9, 11])? * 2;
    let (values, inverse, counts) = x.to(DType::F32)?.unique()?;
    for (dtype, offset) in [(DType::I64, i64::MIN + 40), (DType::I32, 0), (DType::U8, 200)] {
        let found = (&x + offset).to(dtype)?.unique()?;
        assert!(found.0.equal(&(values.to(DType::I64)? + offset).to(dtype)?)?);
        assert!(found.1.equal(&inverse)? && found.2.equal(&counts)?);
    }
    Ok(())
}

#[test]
fn padding_several_dimensions_is_padding_each_in_turn() -> Result<()> {
    let x = Tensor::arange(120.0)?.reshape([2, 3, 4, 5])?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pad.plan");
    for mode in [nn::PadMode::Reflect, nn::PadMode::Replicate, nn::PadMode::Circular] {
        let turns = [[2, 1, 0, 0, 0, 0], [0, 0, 0, 3, 0, 0], [0, 0, 0, 0, 1, -1]];
        let expected = turns.into_iter().try_fold(x.clone(), |x, pad| x.pad_with(pad, mode))?;
        let pad = |x: &Tensor| x.pad_with([2, 1, 0, 3, 1, -1], mode);
        assert!(pad(&x)?.equal(&expected)?);
        io::save_plan(&path, pad, &x, io::PlanOptions::default())?;
        assert!(io::Plan::open(&path)?.run(std::slice::from_ref(&x))?[0].equal(&expected)?);
    }
    Ok(())
}

#[test]
fn a_triangle_takes_any_offset() -> Result<()> {
    let x = Tensor::ones([3, 4])?;
    assert!(x.tril(isize::MAX)?.equal(&x)? && x.triu(isize::MIN)?.equal(&x)?);
    assert!(x.tril(isize::MIN)?.equal(&x.zeros_like())?);
    Ok(())
}

#[test]
fn operators_on_bits_and_remainders_follow_python() -> Result<()> {
    let (x, mask) = (tensor![-7, 7], tensor![true, false]);
    assert_eq!((&x % 3).to_vec::<i64>()?, [2, 1]);
    assert_eq!(x.fmod(3)?.to_vec::<i64>()?, [-1, 1]);
    assert_eq!(x.floor_divide(2)?.to_vec::<i64>()?, [-4, 3]);
    assert_close(&tensor![1.0].floor_divide(0.1)?, &[9.0]);
    assert_eq!((((&x & 6) | 8) ^ 1).to_vec::<i64>()?, [9, 15]);
    assert_eq!((!&mask | &mask & false).to_vec::<bool>()?, [false, true]);
    assert_eq!(mask.add_scaled(&mask, -1)?.to_vec::<bool>()?, [true, false]);
    assert_refused(x.remainder(0), "zero");
    assert_refused(tensor![1.0].bitwise_and(1), "expected integers or bools, not f32");
    Ok(())
}

#[test]
fn a_number_takes_the_tensors_dtype_unless_it_is_a_bound() -> Result<()> {
    assert!(tensor![0.1].to(DType::BF16)?.eq(0.1)?.item::<bool>()?);
    assert!(tensor![255].to(DType::U8)?.eq(-1)?.item::<bool>()?);
    assert_close(&tensor![3].to(DType::U8)?.remainder(-1)?, &[3.0]);
    assert_close(&tensor![3].to(DType::U8)?.clamp(-1, 300)?, &[3.0]);
    Ok(())
}

#[test]
fn only_tensor_bounds_share_the_gradient_of_a_tie() -> Result<()> {
    let x = tensor![0.0, 0.5, 1.0, f32::NAN].with_grad()?;
    assert_close(&x.clamp(0.25, 1)?, &[0.25, 0.5, 1.0, f64::NAN]);
    assert_close(&gradient(&x.clamp(0, 1)?, &x)?, &[0.0, 1.0, 0.0, 0.0]);
    assert_close(&gradient(&x.clamp(tensor![0.0], tensor![1.0])?, &x)?, &[0.5, 1.0, 0.5, 1.0]);
    Ok(())
}

#[test]
fn products_and_smooth_functions_have_second_derivatives_at_zeros() -> Result<()> {
    let x = tensor![[2.0, 0.0, 3.0, 0.0, -1.5], [0.5, 0.0, 2.0, 1.0, 4.0]];
    let ops: [fn(&Tensor) -> Result<Tensor>; 5] = [
        |x| x.prod(1),
        |x| x.cumprod(1),
        |x| x.i(0)?.logaddexp(x.i(1)?),
        |x| Ok(x.softplus() + x.mish()),
        |x| x.std(1),
    ];
    for f in ops {
        gradcheck(&[&x], |x| f(&x[0]))?;
        gradcheck(&[&x], |x| {
            let options = GradOptions::default().create_graph(true);
            Ok(grad(&[&f(&x[0])?.sum(..)?], &[&x[0]], options)?.remove(0))
        })?;
    }
    Ok(())
}

#[test]
fn no_spread_and_no_length_give_no_gradient() -> Result<()> {
    let (same, zeros) = (Tensor::full([7], 0.1)?.with_grad()?, Tensor::zeros([2])?.with_grad()?);
    assert_eq!(same.std(..)?.item::<f32>()?, 0.0);
    assert_close(&gradient(&same.std(..)?, &same)?, &[0.0; 7]);
    for p in [0.5, 1.0, 2.0, 3.0, -1.0, f64::INFINITY] {
        assert_close(&gradient(&zeros.norm(p, ..)?, &zeros)?, &[0.0; 2]);
    }
    Ok(())
}

#[test]
fn sorting_is_stable_with_nan_greatest() -> Result<()> {
    on_each_device(|| {
        let x = tensor![2.0, f32::NAN, 1.0, 2.0];
        assert_eq!(x.argsort(0)?.to_vec::<i64>()?, [2, 0, 3, 1]);
        assert_eq!(x.topk(3, 0)?.1.to_vec::<i64>()?, [1, 0, 3]);
        let (sorted, values) = (tensor![1, 3, 3, 5], tensor![0.5, 3.0, 9.0]);
        assert_eq!(sorted.searchsorted(&values)?.to_vec::<i64>()?, [0, 1, 4]);
        assert_eq!(sorted.searchsorted_right(&values)?.to_vec::<i64>()?, [0, 3, 4]);
        Ok(())
    })
}

#[test]
fn einsum_agrees_with_the_ops_that_it_spells() -> Result<()> {
    let (a, b) = (Tensor::arange(18)?.reshape([2, 3, 3])?, Tensor::arange(12)?.reshape([3, 4])?);
    assert!(Tensor::einsum("...ij, jk", &[&a, &b])?.equal(&a.matmul(&b)?)?);
    assert!(Tensor::einsum("bii->b", &[&a])?.equal(&tensor![12, 39])?);
    assert!(Tensor::einsum("ba", &[&b])?.equal(&b.t()?)?);
    assert_refused(Tensor::einsum("ij,jk", &[&b, &b]), "j has size 4 in one operand");
    assert_refused(Tensor::einsum("i1", &[&b]), "not '1'");
    Ok(())
}

#[test]
fn sizes_that_would_overflow_are_refused() -> Result<()> {
    let (x, huge) = (Tensor::ones([2, 2])?, isize::MAX);
    assert_refused(x.repeat([huge, huge]), "too many");
    assert_refused(x.repeat_interleave(huge, 0), "too many");
    assert_refused(x.diag_embed(-huge, -2, -1), "too many");
    assert_refused(x.split_with_sizes(&[usize::MAX, 3], 0), "do not add up");
    assert_refused(x.narrow(0, 0, 0)?.chunk(usize::MAX, 0), "over the limit");
    assert_refused(Tensor::full_as([1], 1e9, DType::F16), "outside the range of f16");
    assert_eq!(x.diagonal(isize::MIN, 0, 1)?.shape(), [0]);
    Ok(())
}

#[test]
#[cfg(feature = "ndarray")]
fn arrays_convert_both_ways_in_logical_order() -> Result<()> {
    let array = ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let x = Tensor::try_from(&array.t())?;
    assert!(x.equal(&tensor![[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]])?);
    assert_eq!(ndarray::Array2::<f32>::try_from(&x.t()?)?, array);
    assert_refused(ndarray::Array1::<f32>::try_from(&x), "expected 1 dimensions, not [3, 2]");
    Ok(())
}
