//! Creation, views, promotion, printing, random numbers and the errors of misuse.

use rushlight::prelude::*;
use rushlight::{ErrorKind, Generator};

use crate::{assert_close, assert_refused, on_each_device};

#[test]
fn operators_take_values_references_and_numbers_on_either_side() {
    let x = tensor![1.0, 2.0];
    let mut y = (2.0 * &x + x.clone()) / 3 - 1;
    y += 1 - &x;
    y -= -(4 / x);
    assert_close(&y, &[4.0, 2.0]);
}

#[test]
fn promotion_follows_pytorch() -> Result<()> {
    let of = |shape: &[usize], dtype| Tensor::full_as(shape, 1, dtype);
    let (half, bytes) = (of(&[2], DType::F16)?, of(&[2], DType::U8)?);
    assert_eq!((&half + of(&[], DType::F64)?).dtype(), DType::F16);
    assert_eq!((&half + of(&[2], DType::BF16)?).dtype(), DType::F32);
    assert_eq!((&bytes + of(&[], DType::F64)?).dtype(), DType::F64);
    assert_eq!((&bytes + 1).dtype(), DType::U8);
    assert_eq!((&bytes * 0.5).dtype(), DType::F32);
    assert_eq!((&bytes / &bytes).dtype(), DType::F32);
    assert_eq!((tensor![true] + 1).dtype(), DType::I64);
    assert_eq!(bytes.sum(..)?.dtype(), DType::I64);
    assert_close(&(bytes + 255), &[0.0, 0.0]);
    Ok(())
}

#[test]
fn views_compose() -> Result<()> {
    on_each_device(|| {
        let x = Tensor::arange(12)?.reshape((3, -1))?;
        assert_close(&x.transpose(0, 1)?.narrow(0, -2, 2)?.flip(1)?, &[10., 6., 2., 11., 7., 3.]);
        assert_close(&x.select(0, -1)?.unfold(0, 2, 2)?.sum(-1)?, &[17.0, 21.0]);
        assert_eq!(x.unsqueeze(1)?.expand([2, -1, 5, -1])?.flatten(1, 2)?.shape(), [2, 15, 4]);
        assert_close(&Tensor::cat(&[x.select(1, 0)?, tensor![0.5]], 0)?, &[0.0, 4.0, 8.0, 0.5]);
        Ok(())
    })
}

#[test]
fn matmul_handles_vectors_and_batches() -> Result<()> {
    on_each_device(|| {
        let (m, v) = (Tensor::arange(6.0)?.reshape([2, 3])?, tensor![1.0, 0.0, -1.0]);
        assert_close(&m.matmul(&v)?, &[-2.0, -2.0]);
        assert_eq!(v.matmul(&v)?.shape(), [0; 0]);
        let batch = Tensor::ones([4, 1, 3, 5])?;
        assert_eq!(m.expand([2, 2, 3])?.matmul(&batch)?.shape(), [4, 2, 2, 5]);
        assert_eq!(v.matmul(&batch)?.shape(), [4, 1, 5]);
        assert_close(&Tensor::ones([1, 0])?.matmul(&Tensor::ones([0, 2])?)?, &[0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn printing_aligns_and_elides_as_pytorch() -> Result<()> {
    let matrix = tensor![[1.0, -2.5], [f32::NAN, 40.0]].to_string();
    assert_eq!(matrix, "tensor([[ 1.0000, -2.5000],\n        [    nan, 40.0000]])");
    let long = Tensor::arange(2000)?.to_string();
    assert_eq!(long, "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])");
    assert_eq!(tensor![1e-6, 1.0].to_string(), "tensor([1.0000e-06, 1.0000e+00])");
    assert_eq!(Tensor::new(3.0).to(DType::F64)?.to_string(), "tensor(3., dtype=f64)");
    assert_eq!(Tensor::zeros([0, 3])?.to_string(), "tensor([], size=[0, 3])");
    Ok(())
}

#[test]
fn misuse_names_the_cause_and_the_callers_line() -> Result<()> {
    let (x, w) = (Tensor::zeros([32, 784])?, Tensor::zeros([512, 10])?);
    assert_refused(x.matmul(&w), "matmul: cannot multiply [32, 784] by [512, 10]: 784 columns");
    assert_refused(x.try_add(&w), "add: cannot broadcast [32, 784] with [512, 10]");
    assert_refused(x.matmul(&w.to(DType::F64)?), "found f32 and f64");
    assert_refused(x.try_mul(x.to(Device::reference())?), "found cpu and reference");
    assert_refused(x.index_select(0, &tensor![32]), "index 32 is out of range for size 32");
    assert_refused(x.select(1, -785), "index -785 is out of range");
    assert_refused(x.reshape((5, -1)), "cannot fit [32, 784]");
    assert_refused(x.sum(2), "dimension 2 is out of range");
    assert_refused(x.item::<f32>(), "expected one element");
    assert_refused(Tensor::zeros([usize::MAX, 2]), "too many elements");
    assert_refused(tensor![1].gelu().sum(..), "gelu: expected floats, not i64");
    Ok(())
}

#[test]
#[should_panic(expected = "add: cannot broadcast [2] with [3]")]
fn operators_panic_with_the_same_message() {
    let _ = tensor![1, 2] + tensor![1, 2, 3];
}

#[test]
#[cfg(target_pointer_width = "64")]
fn running_out_of_memory_rides_on_the_result() -> Result<()> {
    let huge = Tensor::zeros([1usize << 58])?.exp() + 1.0;
    assert_eq!(huge.sum(..).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_close(&tensor![0.0].exp(), &[1.0]);
    Ok(())
}

#[test]
fn random_numbers_have_their_distributions() -> Result<()> {
    manual_seed(1)?;
    let moments = |x: Tensor| {
        Ok::<_, rushlight::Error>([x.mean(..)?.item::<f64>()?, x.square().mean(..)?.item()?])
    };
    let [mean, square] = moments(Tensor::randn([100_000])?)?;
    assert!(mean.abs() < 0.01 && (square - 1.0).abs() < 0.02, "{mean} {square}");
    let [mean, square] = moments(Tensor::rand([100_000])?)?;
    assert!((mean - 0.5).abs() < 0.005 && (square - 1.0 / 3.0).abs() < 0.005, "{mean} {square}");
    assert!(Tensor::rand_as([10_000], DType::BF16)?.amax(..)?.item::<f32>()? < 1.0);
    let dice = Tensor::randint(1, 7, [1000])?;
    assert_eq!([dice.amin(..)?.item::<i64>()?, dice.amax(..)?.item()?], [1, 6]);
    Ok(())
}

#[test]
fn a_seed_gives_the_same_bits_on_every_device_and_in_every_release() -> Result<()> {
    on_each_device(|| {
        let bits = Generator::new(7)?.scope(|| Tensor::randint(0, 1_000_000, [3]))?;
        assert_eq!(bits.to_vec::<i64>()?, [984466, 216726, 544106]);
        Ok(())
    })
}
