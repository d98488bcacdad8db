use rushlight::{BlockFormat, Quantized};

use super::*;

/// Seeded blocks, and their values. Those with huge or tiny scales are drawn again.
fn drawn(format: BlockFormat, shape: &[usize], seed: u64) -> Result<(Quantized, Tensor)> {
    let mut state = seed;
    let mut byte = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    while values.len() < shape.iter().product() {
        let block: Vec<u8> = (0..format.block_bytes()).map(|_| byte()).collect();
        let mut decoded = vec![0.0; format.block_len()];
        format.decode(&block, &mut decoded);
        if decoded.iter().all(|x| x.abs() < 2.0) && decoded.iter().any(|x| x.abs() > 0.1) {
            bytes.extend(block);
            values.extend(decoded);
        }
    }
    Ok((Quantized::from_bytes(&bytes, shape, format)?, Tensor::from_slice(&values, shape)?))
}

/// Asserts that a product is within what rounding its input to eight bits allows.
#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    let size = |x: &Tensor| x.to_vec::<f64>().unwrap().iter().map(|x| x * x).sum::<f64>().sqrt();
    let error = size(&(found - expected)) / size(expected);
    assert!(error < 0.02, "off by {error} of the whole on {}", found.device());
}

#[test]
fn every_format_decodes_any_bytes_exactly_on_every_device() -> Result<()> {
    on_each_device(|| {
        for &format in BlockFormat::ALL {
            let count = 8192 / format.block_len();
            let byte = |i: usize| (i.wrapping_mul(2654435761).wrapping_mul(i + 3) >> 11) as u8;
            let bytes: Vec<u8> = (0..count * format.block_bytes()).map(byte).collect();
            let mut expected = vec![0.0; 8192];
            format.decode(&bytes, &mut expected);
            let weight = Quantized::from_bytes(&bytes, [16, 512], format)?;
            assert_eq!(weight.to_bytes()?, bytes);
            for (a, b) in weight.dequantize(DType::F32)?.to_vec::<f32>()?.iter().zip(&expected) {
                assert!(a == b || (a.is_nan() && b.is_nan()), "{format}: {a} is not {b}");
            }
        }
        Ok(())
    })
}

#[test]
fn a_quantised_tensor_has_its_values_under_any_view_or_op() -> Result<()> {
    on_each_device(|| {
        let (weight, values) = drawn(BlockFormat::Q5_0, &[3, 4, 64], 1)?;
        let views: [fn(&Tensor) -> Result<Tensor>; 6] = [
            |x| Ok(x.clone()),
            |x| x.select(0, 2),
            |x| x.narrow(0, 1, 2)?.narrow(2, 5, 40)?.flip([0, 2]),
            |x| x.narrow(1, 2, 0),
            |x| x.transpose(0, 2)?.reshape(-1),
            |x| (x * 2.0).sum(1),
        ];
        for view in views {
            assert_same(&view(&weight.to_tensor())?, &view(&values)?);
        }
        assert_eq!(weight.to_tensor().to_string(), values.to_string());
        assert_eq!(weight.to_tensor().select(0, 1)?.quantized().unwrap().shape(), [4, 64]);
        assert!(weight.to_tensor().transpose(1, 2)?.quantized().is_none());
        Ok(())
    })
}

#[test]
fn a_linear_layer_keeps_the_blocks_and_passes_gradients_to_its_input() -> Result<()> {
    on_each_device(|| {
        for &format in BlockFormat::ALL {
            let (weight, values) = drawn(format, &[5, 256], 2)?;
            let layer = nn::Linear::new(256, 5)?;
            layer.weight.set(&weight.to_tensor())?;
            assert!(!layer.weight.is_trainable());
            let (x, bias) = (Tensor::randn([2, 3, 256])?.with_grad()?, layer.bias.clone().unwrap());
            let (y, expected) = (layer.forward(&x)?, x.linear(&values, Some(&bias.get()))?);
            assert_near(&y, &expected);
            assert_same(&gradient(&y, &x)?, &gradient(&expected, &x)?);
            assert_close(y.sum(..)?.backward()?.of(&bias)?, &[6.0; 5]);

            layer.to(DType::BF16)?;
            layer.to(Device::cpu())?;
            assert_eq!(layer.weight.get().quantized().unwrap().to_bytes()?, weight.to_bytes()?);
            let y = layer.forward(&x.to(DType::BF16)?.to(Device::cpu())?)?;
            assert_eq!(y.dtype(), DType::BF16);
            assert_near(&y, &expected.to(Device::cpu())?);
        }
        Ok(())
    })
}

#[test]
fn a_plan_follows_the_weight_that_its_variable_holds() -> Result<()> {
    on_each_device(|| {
        let table = nn::Embedding::new(9, 256)?;
        let head = nn::Linear::from_variables(table.weight.clone(), None);
        table.freeze()?;
        let run = |ids: &Tensor| {
            let x = table.forward(ids)?.with_grad()?;
            let y = (head.forward(&x)? * 0.01).sin();
            Ok((y.detach(), gradient(&y, &x)?))
        };
        let (compiled, ids) = (compile(run), tensor![[8i64, 0], [3, 3]]);
        for (seed, format) in (0..).zip([BlockFormat::Q8_0, BlockFormat::Q8_0, BlockFormat::Q4K]) {
            let (weight, values) = drawn(format, &[9, 256], seed)?;
            table.weight.set(&values)?;
            let expected = compiled.call(&ids)?;
            table.load_state_dict(&[("weight", weight.to_tensor())].into_iter().collect())?;
            let found = compiled.call(&ids)?;
            assert_near(&found.0, &expected.0);
            assert_near(&found.1, &expected.1);
            assert_same(&found.0, &run(&ids)?.0);
        }
        assert_eq!(compiled.plan_count(), 3);
        let write = compile(|x: &Tensor| table.weight.set(x));
        let error = write.call(&Tensor::zeros([9, 256])?).unwrap_err();
        assert!(error.to_string().contains("cannot write a quantised variable"), "{error}");
        Ok(())
    })
}

#[test]
fn experts_use_their_blocks_eagerly_compiled_and_in_training() -> Result<()> {
    on_each_device(|| {
        let ((weights, values), biases) =
            (drawn(BlockFormat::Mxfp4, &[3, 6, 64], 3)?, Tensor::randn([3, 6])?);
        let (x, index) = (Tensor::randn([4, 1, 64])?, tensor![[2i64, 0], [1, 2], [2, 2], [0, 2]]);
        let by = |weights: &Tensor, x: &Tensor| x.indexed_linear(&index, weights, Some(&biases));
        let (stack, expected) = (weights.to_tensor(), by(&values, &x)?);
        assert_near(&by(&stack, &x)?, &expected);
        assert_near(&compile(|x: &Tensor| by(&stack, x)).call(&x)?, &expected);
        let x = x.with_grad()?;
        assert_same(&gradient(&by(&stack, &x)?, &x)?, &gradient(&by(&values, &x)?, &x)?);
        Ok(())
    })
}

#[test]
fn rows_are_picked_and_joined_without_decoding() -> Result<()> {
    let (weight, values) = drawn(BlockFormat::Q6K, &[4, 256], 4)?;
    let order = tensor![2i64, 0, 3];
    let joined = Quantized::cat(&[&weight.index_select(0, &order)?, &weight], -2)?;
    let expected = Tensor::cat(&[values.index_select(0, &order)?, values], 0)?;
    assert_same(&joined.dequantize(DType::F32)?, &expected);

    let other = drawn(BlockFormat::Q8_0, &[4, 256], 4)?.0;
    assert_refused(Quantized::cat(&[&weight, &other], 0), "cannot join q6_k [4, 256]");
    assert_refused(weight.index_select(1, &order), "before the last");
    assert_refused(Quantized::from_bytes(&[0; 34], [1, 40], BlockFormat::Q8_0), "not whole q8_0");
    assert_refused(Quantized::from_bytes(&[0; 34], [2, 32], BlockFormat::Q8_0), "needs 68 bytes");
    Ok(())
}

#[test]
fn mxfp4_from_safetensors_has_neighbours_in_each_byte() -> Result<()> {
    let sizes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let bytes: Vec<u8> = (0..32u32).map(|i| (i * 83 + 7) as u8).collect();
    let value = |code: u8| sizes[usize::from(code & 7)] * if code < 8 { 1.0 } else { -1.0 };
    let pair =
        |(i, byte): (usize, &u8)| [byte & 15, byte >> 4].map(|c| value(c) * [1.0, 0.25][i / 16]);
    let expected: Vec<f64> = bytes.iter().enumerate().flat_map(pair).collect();
    let blocks = Tensor::from_slice(&bytes, [1, 2, 16])?;
    let weight = Quantized::from_mxfp4(&blocks, &Tensor::from_slice(&[127u8, 125], [1, 2])?)?;
    assert_eq!(weight.shape(), [1, 64]);
    assert_close(&weight.dequantize(DType::F32)?, &expected);
    assert_refused(Quantized::from_mxfp4(&blocks, &blocks), "[.., groups, 16]");
    Ok(())
}
