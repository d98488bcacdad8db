//! Tensors, ops, gradients and errors.

use rushlight::autograd::{self, GradOptions};
use rushlight::index::{Ellipsis, NewAxis, Slice, step};
use rushlight::prelude::*;
use rushlight::{BlockFormat, CloseOptions, ErrorKind, Generator, Pool, Quantized, Reduce};

use crate::support::{close, recorded};

#[test]
fn making_viewing_and_reading() -> Result<()> {
    let x = Tensor::arange(24)?.reshape((2usize, -1, 4i64))?;
    let [batch, rows, columns] = x.sizes()?;
    assert_eq!((batch, rows, columns, x.rank(), x.numel(), x.size(-1)?), (2, 3, 4, 3, 24, 4));
    assert_eq!((x.dtype(), x.device()), (DType::I64, "cpu".parse::<Device>()?));
    assert_eq!(x.i((.., -1, 1..3))?.to_vec::<i64>()?, [9, 10, 21, 22]);
    assert_eq!(x.i((Ellipsis, step(.., 2), NewAxis))?.shape(), [2, 3, 2, 1]);
    close(&x.i((0, [2, 0], Slice::new(1, -2)))?, &[9.0, 1.0]);
    assert_eq!(x.permute([2, 0, 1])?.flatten(1, -1)?.t()?.unsqueeze(0)?.shape(), [1, 6, 4]);
    assert_eq!(x.transpose(0, 2)?.narrow(0, 1, 2)?.select(1, 0)?.shape(), [2, 2]);
    assert_eq!(x.chunk(2, -1)?.len() + x.split(1, 1)?.len() + x.unbind(0)?.len(), 7);

    let y = Tensor::from_slice(&[1f32, 2.0], [2])?;
    close(&Tensor::cat(&[&y, &Tensor::ones(1)?], 0)?.pad([1, 0])?, &[0.0, 1.0, 2.0, 1.0]);
    close(&Tensor::stack(&[y.flip(0)?, y.full_like(5)], 1)?, &[2.0, 5.0, 1.0, 5.0]);
    close(&y.index_put(y.gt(1)?, 7)?, &[1.0, 7.0]);
    assert!(Tensor::from_bytes(&y.to_bytes()?, 2, DType::F32)?.equal(&y)?);
    assert_eq!(Tensor::full_as((), 3, DType::BF16)?.to(DType::U8)?.item::<u8>()?, 3);
    close(&(Tensor::eye(2)? + Tensor::linspace(0.0, 1.0, 2)?), &[1.0, 1.0, 0.0, 2.0]);
    Ok(())
}

#[test]
fn arithmetic() -> Result<()> {
    let x = tensor![[1.0, 2.0], [3.0, 4.0]];
    close(&((2 * &x - 1.0) / &x).sum(..)?, &[8.0 - 25.0 / 12.0]);
    close(&x.matmul(&x.inverse()?)?, &[1.0, 0.0, 0.0, 1.0]);
    close(&Tensor::einsum("ij,ij->i", &[&x, &x])?, &[5.0, 25.0]);
    assert_eq!(x.mean(Keep(-1))?.shape(), [2, 1]);
    close(&x.var(0)?, &[2.0, 2.0]);
    let (values, positions) = x.max_dim(1)?;
    close(&(values + positions), &[3.0, 5.0]);
    close(&x.topk(1, 0)?.0, &[3.0, 4.0]);
    close(&x.ge(3)?.where_(&x, -1)?.cumsum(1)?, &[-1.0, -2.0, 3.0, 7.0]);
    close(&x.softmax(-1)?.log().exp().sum(1)?, &[1.0, 1.0]);
    close(&x.clamp(2, 3)?.pow(2)?.gather(1, &tensor![[1], [0]])?, &[4.0, 9.0]);
    close(&x.scatter_reduce(0, &tensor![[1, 1]], &x, Reduce::Prod, true)?, &[1.0, 2.0, 3.0, 8.0]);
    assert!(x.allclose_with(&(&x + 0.01), CloseOptions::default().atol(0.1))?);
    assert_eq!(rushlight::autocast(DType::BF16, || x.matmul(&x))?.dtype(), DType::BF16);

    let image = x.reshape([1, 1, 2, 2])?;
    let padded = nn::ConvOptions::default().padding(1).stride(2);
    close(&image.conv2d(&image, None, padded)?, &[4.0, 6.0, 6.0, 4.0]);
    let bilinear = nn::InterpolateOptions::default().mode(nn::Interpolation::Bilinear);
    close(&image.interpolate([4, 4], bilinear)?.max_pool2d(4)?, &[4.0]);
    let causal = nn::AttentionOptions::default().is_causal(true);
    let attended = nn::scaled_dot_product_attention(&image, &image, &image, causal)?;
    close(&attended.select(2, 0)?, &[1.0, 2.0]);

    let block = [[0x00, 0x38].as_slice(), &[3; 32]].concat();
    let weight = Quantized::from_bytes(&block, [1, 32], BlockFormat::Q8_0)?;
    close(&Tensor::ones(32)?.linear(&weight.to_tensor(), None)?, &[48.0]);
    Ok(())
}

#[test]
fn losses() -> Result<()> {
    let (x, y) = (tensor![0.0, 3.0], tensor![1.0, 0.0]);
    close(&nn::mse_loss_with(&x, &y, nn::Reduction::None)?, &[1.0, 9.0]);
    close(&nn::huber_loss_with(&x, &y, nn::HuberOptions::default().delta(2.0))?, &[2.25]);
    close(&nn::binary_cross_entropy_with_logits(&x.zeros_like(), &y)?, &[2f64.ln()]);
    let margin = nn::MarginOptions::default().margin(1.0).reduction(nn::Reduction::Sum);
    close(&nn::margin_ranking_loss_with(&x, &y, &tensor![1.0, 1.0], margin)?, &[2.0]);
    let options = nn::CrossEntropyOptions::default().ignore_index(0).label_smoothing(0.1);
    close(&nn::cross_entropy_with(&Tensor::zeros([2, 4])?, &tensor![0, 3], options)?, &[4f64.ln()]);
    Ok(())
}

#[test]
fn gradients_of_any_order() -> Result<()> {
    let x = tensor![2.0].with_grad()?;
    close(x.square().sum(..)?.backward()?.of(&x)?, &[4.0]);
    let again = GradOptions::default().create_graph(true);
    let slope = autograd::grad(&[&x.pow(3)?], &[&x], again)?.remove(0);
    close(slope.backward()?.of(&x)?, &[12.0]);
    let [y] = autograd::checkpoint([&x], |[x]| Ok([x * x]))?;
    close(y.backward()?.clip_value(3.0)?.of(&x)?, &[3.0]);
    assert!(!no_grad(|| x.exp()).requires_grad() && !x.detach().requires_grad());
    autograd::gradcheck(&[&x.to(DType::F64)?], |x| Ok(x[0].tanh()))
}

#[test]
fn a_seed_gives_the_same_numbers() -> Result<()> {
    manual_seed(7)?;
    recorded("rand", &Tensor::rand(3)?);
    recorded("randn", &Tensor::randn(3)?);
    recorded("randint", &Generator::new(8)?.scope(|| Tensor::randint(0, 100, 3))?);
    Ok(())
}

#[test]
fn errors_pools_and_profiles() -> Result<()> {
    let x = Tensor::ones([2, 3])?;
    let error = x.matmul(&x).unwrap_err();
    assert!(error.kind() == ErrorKind::Shape && !error.message().is_empty());
    let boxed: Box<dyn std::error::Error + Send + Sync> = error.into();
    assert!(boxed.to_string().contains("tensors.rs"));
    assert_eq!(x.try_add(Tensor::ones(2)?).unwrap_err().kind(), ErrorKind::Shape);

    let pool = Pool::on_heap();
    let kept = pool.keep(&pool.nested().scope(|| (&x + 1).sum(..))?)?;
    assert!(pool.in_use() > 0 && pool.release().is_err());
    close(&kept, &[12.0]);
    drop(kept);
    pool.release()?;
    let (doubled, profile) = rushlight::inspect::profile(|| &x * 2);
    close(&doubled, &[2.0; 6]);
    assert!(profile.ops().iter().any(|row| row.calls > 0));
    Ok(())
}

#[test]
fn values_cross_threads() {
    fn shared<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}
    shared::<(Tensor, Variable, Device, DType, Generator, Pool, Quantized)>();
    shared::<(rushlight::Error, rushlight::Gradients, rushlight::io::TensorFile)>();
    shared::<(nn::Sequential, nn::Transformer, nn::LSTM, nn::KvCache, nn::StateDict)>();
    shared::<(rushlight_models::LanguageModel, rushlight_models::Tokenizer)>();
    fn sent<T: Send + Sync>() {}
    sent::<(optim::AdamW, DataLoader, rushlight_onnx::Model, rushlight_onnx::Value)>();
}
