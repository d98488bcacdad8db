//! Where tensor libraries go wrong. The values are PyTorch's.

use rushlight::prelude::*;
use rushlight::{ErrorKind, Generator};

use crate::{assert_close, assert_refused, gradient, on_each_device};

#[test]
fn broadcast_gradients_are_summed_to_each_shape() -> Result<()> {
    on_each_device(|| {
        let (a, b) = (tensor![[1.0], [2.0]].with_grad()?, tensor![10.0, 20.0, 30.0].with_grad()?);
        let (da, db) = (gradient(&(&a * &b), &a)?, gradient(&(&a * &b), &b)?);
        assert!(da.equal(&tensor![[60.0], [60.0]])? && db.equal(&tensor![3.0, 3.0, 3.0])?);
        Ok(())
    })
}

#[test]
fn a_fused_norm_keeps_its_gradient() -> Result<()> {
    on_each_device(|| {
        let x = tensor![3.0, 4.0].with_grad()?;
        assert_close(&gradient(&x.rms_norm([2], None, 1e-6)?, &x)?, &[0.045255, -0.033941]);
        Ok(())
    })
}

#[test]
fn repeated_indices_add_up_and_stray_ones_are_refused() -> Result<()> {
    on_each_device(|| {
        let x = tensor![1.0, 2.0, 3.0].with_grad()?;
        assert_close(&gradient(&x.gather(0, &tensor![2, 0, 2, 2])?, &x)?, &[1.0, 0.0, 3.0]);
        let rows = Tensor::ones([3, 2])?;
        assert_refused(rows.index_select(0, &tensor![3]), "out of range");
        assert_refused(rows.i([3]), "out of range");
        assert_refused(tensor![3].embedding(&rows, None), "out of range");
        Ok(())
    })
}

#[test]
fn ties_share_the_gradient_unless_a_position_is_returned() -> Result<()> {
    on_each_device(|| {
        let x = tensor![1.0, 5.0, 5.0].with_grad()?;
        assert_close(&gradient(&x.amax(0)?, &x)?, &[0.0, 0.5, 0.5]);
        assert_close(&gradient(&x.max()?, &x)?, &[0.0, 0.5, 0.5]);
        assert_close(&gradient(&x.max_dim(0)?.0, &x)?, &[0.0, 1.0, 0.0]);
        assert_close(&gradient(&x.reshape([1, 1, 3])?.max_pool1d(3)?, &x)?, &[0.0, 1.0, 0.0]);
        Ok(())
    })
}

#[test]
fn powers_have_gradients_at_zero_and_below() -> Result<()> {
    on_each_device(|| {
        let (a, b) = (Tensor::zeros([3])?.with_grad()?, tensor![0.0, 1.0, 2.0].with_grad()?);
        let y = a.pow(&b)?;
        assert_close(&y, &[1.0, 0.0, 0.0]);
        assert_close(&gradient(&y, &a)?, &[0.0, 1.0, 0.0]);
        assert_close(&gradient(&y, &b)?, &[0.0, 0.0, 0.0]);
        let x = tensor![-3.0].with_grad()?;
        for y in [x.pow(2)?, x.pow(tensor![2.0])?] {
            assert_close(&y, &[9.0]);
            assert_close(&gradient(&y, &x)?, &[-6.0]);
        }
        Ok(())
    })
}

#[test]
fn saturated_functions_stay_finite() -> Result<()> {
    on_each_device(|| {
        let check = |size: f32, f: &dyn Fn(&Tensor) -> Tensor, values, slopes| {
            let x = tensor![-size, size].with_grad()?;
            assert_close(&f(&x), values);
            gradient(&f(&x), &x).map(|dx| assert_close(&dx, slopes))
        };
        check(50.0, &Tensor::gelu_tanh, &[0.0, 50.0], &[0.0, 1.0])?;
        check(100.0, &Tensor::tanh, &[-1.0, 1.0], &[0.0, 0.0])?;
        check(200.0, &Tensor::sigmoid, &[0.0, 1.0], &[0.0, 0.0])?;
        check(200.0, &Tensor::logsigmoid, &[-200.0, 0.0], &[1.0, 0.0])?;
        check(200.0, &Tensor::softplus, &[0.0, 200.0], &[0.0, 1.0])?;
        check(200.0, &Tensor::mish, &[0.0, 200.0], &[0.0, 1.0])?;
        check(200.0, &|x| x.elu(1.0), &[-1.0, 200.0], &[0.0, 1.0])
    })
}

#[test]
fn a_confidently_wrong_logit_has_a_finite_loss() -> Result<()> {
    on_each_device(|| {
        let x = tensor![200.0, -200.0].with_grad()?;
        let options = nn::BceOptions::default().reduction(nn::Reduction::None);
        let losses = nn::binary_cross_entropy_with_logits_with(&x, &tensor![0.0, 1.0], options)?;
        assert_close(&losses, &[200.0, 200.0]);
        assert_close(&gradient(&losses, &x)?, &[1.0, -1.0]);
        Ok(())
    })
}

#[test]
fn empty_tensors_are_ordinary() -> Result<()> {
    on_each_device(|| {
        assert_eq!(Tensor::zeros([3])?.nonzero()?.shape(), [0, 1]);
        assert_eq!((Tensor::ones([0])? * Tensor::ones([1])?).shape(), [0]);
        let x = tensor![1.0, 2.0].with_grad()?;
        let total = x.index_select(0, &Tensor::arange(0)?)?.sum(..)?;
        assert_close(&total, &[0.0]);
        assert_close(&gradient(&total, &x)?, &[0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn a_single_number_answers_to_dimensions_0_and_minus_1() -> Result<()> {
    on_each_device(|| {
        let x = Tensor::new(4.0);
        assert!(x.sum(0)?.equal(&x)? && x.sum(-1)?.equal(&x)?);
        assert!(x.softmax(0)?.equal(&Tensor::new(1.0))? && x.argmax(0)?.equal(&Tensor::new(0))?);
        assert_refused(x.sum(1), "dimension 1 is out of range");
        Ok(())
    })
}

#[test]
fn the_first_nan_wins() -> Result<()> {
    on_each_device(|| {
        let x = tensor![2.0, f32::NAN, 7.0, f32::NAN];
        assert!(x.max()?.item::<f32>()?.is_nan() && x.min()?.item::<f32>()?.is_nan());
        assert_eq!([x.argmax(..)?.item::<i64>()?, x.argmin(..)?.item()?], [1, 1]);
        Ok(())
    })
}

#[test]
fn half_types_are_summed_in_f32() -> Result<()> {
    on_each_device(|| {
        for dtype in [DType::F16, DType::BF16] {
            let shares = Tensor::zeros([8192])?.to(dtype)?.softmax(0)?;
            assert_eq!(shares.to_vec::<f32>()?, [1.0 / 8192.0; 8192]);
            assert_eq!(Tensor::ones([8192, 2])?.to(dtype)?.sum(0)?.to_vec::<f32>()?, [8192.0; 2]);
        }
        Ok(())
    })
}

#[test]
fn long_sums_count_past_the_precision_of_f32() -> Result<()> {
    let ones = Tensor::ones([20_000_000, 2])?.contiguous();
    assert_eq!(ones.mean(0)?.to_vec::<f32>()?, [1.0; 2]);
    assert_eq!(ones.reshape((2, -1))?.sum(1)?.to_vec::<f32>()?, [2e7; 2]);
    Ok(())
}

#[test]
fn deep_graphs_are_walked_and_dropped_on_a_small_stack() -> Result<()> {
    let run = || {
        let x = tensor![1.0].with_grad()?;
        let chain = || (0..200_000).fold(x.clone(), |y, _| y + 1);
        let y = chain();
        assert_eq!([y.item::<f32>()?, y.backward()?.of(&x)?.item()?], [200_001.0, 1.0]);
        drop(chain());
        Ok(())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run)?.join().expect("no panic")
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn offsets_beyond_32_bits_do_not_wrap() -> Result<()> {
    let x = Tensor::full_as([32769, 65536], 0, DType::U8)?.index_put((-1, -1), 9)?;
    let greatest = x.i((.., 2..))?.amax(1)?;
    assert_eq!([greatest.i(-1)?.item::<i64>()?, greatest.sum(..)?.item()?], [9, 9]);
    Ok(())
}

#[test]
fn a_shape_too_large_to_address_is_refused() {
    let error = Tensor::zeros([1i64 << 40, 1 << 40]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
}

#[test]
fn draws_differ_and_a_seed_repeats_them() -> Result<()> {
    manual_seed(3)?;
    let (first, second) = (Tensor::randn([3])?, Tensor::randn([3])?);
    manual_seed(3)?;
    assert!(!first.equal(&second)? && first.equal(&Tensor::randn([3])?)?);
    Ok(())
}

#[test]
fn threads_with_one_seed_draw_one_stream() -> Result<()> {
    let turn = std::sync::Barrier::new(2);
    let stream = || {
        let draw = |_| {
            turn.wait();
            Tensor::randn([3])
        };
        Generator::new(7)?.scope(|| Tensor::cat(&(0..8).map(draw).collect::<Result<Vec<_>>>()?, 0))
    };
    let (a, b) = std::thread::scope(|scope| {
        let other = scope.spawn(stream);
        (stream(), other.join().expect("no panic"))
    });
    assert!(a?.equal(&b?)?);
    Ok(())
}
