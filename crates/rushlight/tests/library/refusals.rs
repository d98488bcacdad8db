//! Misuse of ops and layers is an error that names the cause and the caller's line.

use rushlight::autograd::{GradOptions, grad};
use rushlight::nn::init;
use rushlight::prelude::*;

use crate::assert_refused;

fn floats<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::ones(shape).unwrap()
}

fn integers<const N: usize>(shape: [usize; N]) -> Tensor {
    floats(shape).to(DType::I64).unwrap()
}

fn bools<const N: usize>(shape: [usize; N]) -> Tensor {
    floats(shape).to(DType::Bool).unwrap()
}

const NO_TENSORS: &[Tensor] = &[];

#[test]
fn arithmetic_refuses_dtypes_and_values_that_it_has_no_meaning_for() {
    let (x, n, b) = (floats([2, 3]), integers([2, 3]), bools([2, 3]));
    assert_refused(n.pow(-1), "negative power -1");
    assert_refused(b.try_sub(&b), "cannot subtract bools");
    assert_refused(b.remainder(&b), "expected numbers, not bool");
    assert_refused(b.neg().sum(..), "expected numbers, not bool");
    assert_refused(x.where_(1, 0), "must be bool, not f32");
    assert_refused(x.masked_fill(&n, 0), "must be bool, not i64");
    assert_refused(x.celu(0.0), "alpha must not be 0");
    assert_refused(x.hardtanh(1.0, -1.0), "1 is above the greatest, -1");
    assert_refused(b.hardtanh(0.0, 1.0), "expected numbers, not bool");
    assert_refused(x.prelu(&floats([2])), "needs 1 or 3 slopes, not [2]");
    assert_refused(x.glu(1), "cannot halve dimension 1 of [2, 3]");
}

#[test]
fn rearrangements_refuse_shapes_that_do_not_fit() {
    let x = floats([2, 3]);
    assert_refused(floats([1, 2, 3]).t(), "[1, 2, 3] is no matrix");
    assert_refused(x.movedim([0, 1], [1]), "cannot move dimensions");
    assert_refused(x.unflatten(1, [2, 2]), "cannot split dimension 1 of [2, 3]");
    assert_refused(x.split(0, 1), "pieces of 0");
    assert_refused(x.chunk(0, 1), "0 chunks");
    assert_refused(x.permute([0]), "no order for [2, 3]");
    assert_refused(x.expand([2, 6]), "cannot expand [2, 3] to [2, 6]");
    assert_refused(x.repeat([2]), "lacks a count");
    assert_refused(x.repeat_interleave(-1, 0), "cannot repeat -1 times");
    assert_refused(x.repeat_interleave(integers([2]), 1), "1 or 3 counts, not [2]");
    assert_refused(x.roll([1], [0, 1]), "a shift for each");
    assert_refused(x.diagonal(0, 1, -1), "the same dimension");
    assert_refused(floats([1, 2, 3]).diag(0), "a vector or a matrix, not [1, 2, 3]");
    assert_refused(floats([3]).tril(0), "expected matrices, not [3]");
    assert_refused(Tensor::meshgrid(NO_TENSORS), "no vectors");
    assert_refused(Tensor::meshgrid(&[&x]), "expected vectors, not [2, 3]");
    assert_refused(Tensor::cat(NO_TENSORS, 0), "no tensors");
    assert_refused(Tensor::stack(&[&x, &floats([3])], 0), "cannot stack [2, 3] with [3]");
    assert_refused(data::pad_sequence(&[floats([])], 0), "out of range for the shape []");
}

#[test]
fn lookups_refuse_indices_of_the_wrong_kind() {
    let (x, n) = (floats([2, 3]), integers([2, 3]));
    assert_refused(x.gather(0, &x), "must be i64 or i32, not f32");
    assert_refused(x.index_select(0, &n), "a vector of indices, not [2, 3]");
    assert_refused(n.embedding(&floats([3]), None), "must be a matrix, not [3]");
    assert_refused(x.slice_scatter(&x, 1, 0..2), "a source of [2, 2], not [2, 3]");
    assert_refused(x.masked_scatter(&bools([2, 3]), &floats([5])), "more places than [5]");
    assert_refused(floats([3]).bincount(0), "expected integers, not f32");
    assert_refused(tensor![1i64, -2].bincount(0), "found -2");
    assert_refused(n.one_hot(0), "at least one class");
    assert_refused(x.topk(4, 1), "cannot take 4 from dimension 1 of [2, 3]");
    assert_refused(x.searchsorted(&floats([3, 1])), "rows of [2, 3] for values of [3, 1]");
    assert_refused(x.max_dim([0, 1]), "expected one dimension");
    assert_refused(x.narrow(1, 4, 1), "out of range for size 3");
    assert_refused(n.embedding(&x, Some(2)), "padding index 2 is out of range for 2 rows");
}

#[test]
fn products_refuse_operands_that_do_not_meet() {
    let (x, square) = (floats([2, 3]), floats([2, 2]));
    assert_refused(bools([2, 2]).matmul(&bools([2, 2])), "matrices of bool");
    assert_refused(x.linear(&floats([1, 2, 3]), None), "must be a matrix, not [1, 2, 3]");
    assert_refused(x.matmul(&floats([])), "each needs a dimension");
    assert_refused(floats([2, 1, 1]).matmul(&floats([3, 1, 1])), "batch [2] against [3]");
    assert_refused(x.dot(&x), "not [2, 3] and [2, 3]");
    assert_refused(x.addmm(&square, &square), "cannot add [2, 3] to a product of [2, 2]");
    assert_refused(square.solve(&floats([3, 1])), "cannot solve [2, 2] for [3, 1]");
    assert_refused(square.solve(&floats([2, 1])), "singular");
    assert_refused(x.indexed_linear(&integers([2, 1]), &x, None), "[choices, outputs, inputs]");

    assert_refused(Tensor::einsum("ij,jk", &[&x]), "takes 2 operands, not 1");
    assert_refused(Tensor::einsum("ij,jk", &[&x, &x]), "j has size");
    assert_refused(Tensor::einsum("ij->k", &[&x]), "has k");
    assert_refused(Tensor::einsum("ij->ii", &[&x]), "repeats i");
    assert_refused(Tensor::einsum("i2", &[&x]), "expected letters");
    assert_refused(Tensor::einsum("ii", &[&x]), "in one operand");
}

#[test]
fn image_ops_refuse_sizes_that_do_not_divide_or_match() {
    let (image, flat) = (floats([1, 3, 4, 4]), floats([4, 4]));
    assert_refused(image.pixel_shuffle(2), "do not divide by 4");
    assert_refused(image.pixel_unshuffle(3), "do not divide by 3");
    assert_refused(flat.pixel_shuffle(2), "[.., channels, height, width], not [4, 4]");
    assert_refused(image.group_norm(2, None, None, 1e-5), "do not split into 2");
    assert_refused(image.pad_with([4, 0, 0, 0], nn::PadMode::Reflect), "more than the 4");
    assert_refused(flat.interpolate([2], Default::default()), "one to three sizes, not [4, 4]");
    assert_refused(image.interpolate_by(&[-1.0], Default::default()), "must be positive");
    assert_refused(image.interpolate_by(&[2.0; 3], Default::default()), "do not suit");
    assert_refused(image.grid_sample(&flat, Default::default()), "a grid of [4, 4]");
    assert_refused(flat.affine_grid([1, 3, 4, 4], false), "transforms of [4, 4]");
    assert_refused(floats([1, 4, 5]).fold([4, 4], [2, 2], Default::default()), "does not hold");
    assert_refused(bools([1, 4, 9]).fold([4, 4], [2, 2], Default::default()), "add up bools");
}

#[test]
fn draws_refuse_ranges_and_weights_that_are_no_distribution() {
    assert_refused(Tensor::randint(3, 3, [2]), "3..3 must hold");
    assert_refused(floats([1, 2, 3]).multinomial(1), "a vector or a matrix, not [1, 2, 3]");
    assert_refused(floats([3]).multinomial(4), "cannot draw 4");
    assert_refused(tensor![1.0, -1.0].multinomial(1), "not negative");
    assert_refused(init::uniform([2], 1.0, 0.0), "from 1 to 0");
    assert_refused(init::normal([2], 0.0, -1.0), "must not be negative, but is -1");
    assert_refused(init::trunc_normal([2], 0.0, 1.0, 2.0, -2.0), "from 2 to -2");
}

#[test]
fn losses_refuse_targets_that_do_not_match() {
    let (x, row, steps) = (floats([2, 3]), floats([3]), floats([4, 2, 3]));
    let (labels, lengths) = (integers([2, 1]), integers([2]));
    assert_refused(nn::cross_entropy(&x, &integers([3])), "needs labels of [2], not [3]");
    assert_refused(nn::cross_entropy(&x, &bools([2])), "integers, not bool");
    assert_refused(nn::cosine_embedding_loss(&x, &row, &row), "a target for each row");
    assert_refused(nn::triplet_margin_loss(&x, &x, &row), "one number of dimensions");
    assert_refused(nn::info_nce_loss(&x, &floats([2, 2]), 1.0), "not [2, 3] and [2, 2]");
    assert_refused(nn::gaussian_nll_loss(&x, &x, &floats([4])), "variances of [4]");
    assert_refused(nn::ctc_loss(&row, &labels, &lengths, &lengths), "[steps, batch, classes]");
    assert_refused(nn::ctc_loss(&steps, &labels, &integers([3]), &lengths), "2 input lengths");
    assert_refused(nn::ctc_loss(&steps, &labels, &(&lengths * 5), &lengths), "from 0 to 4");
}

#[test]
fn layers_refuse_settings_and_inputs_that_do_not_fit() -> Result<()> {
    let grouped = nn::ConvOptions::default().groups(2);
    assert_refused(nn::Conv2d::with(3, 4, 1, grouped), "do not split into 2 groups");
    assert_refused(nn::GroupNorm::new(2, 3), "3 channels do not split into 2 groups");
    assert_refused(nn::GroupedQueryAttention::new(8, 4, 3), "4 heads cannot share 3");
    assert_refused(nn::MixtureOfExperts::new(4, 4, 2, 3), "cannot choose 3 of 2 experts");
    assert_refused(nn::RotaryEmbedding::new(3), "must be even");
    assert_refused(nn::BatchNorm2d::new(3)?.forward(&floats([2, 3])), "not [2, 3]");

    let (rotary, positions) = (nn::RotaryEmbedding::new(4)?, integers([3]));
    assert_refused(rotary.forward(&floats([1, 1, 3, 2]), &positions), "cannot rotate 4 features");
    assert_refused(rotary.forward(&floats([1, 1, 2, 4]), &positions), "positions of [3]");

    let (attention, masks) = (nn::MultiheadAttention::new(4, 2)?, Default::default());
    let (x, narrow, other) = (floats([2, 2, 4]), floats([2, 2, 3]), floats([3, 3, 4]));
    assert_refused(attention.forward(&narrow, &x, &x, &masks), "4 features, not [2, 2, 3]");
    let deep = floats([1, 2, 2, 4]);
    assert_refused(attention.forward(&deep, &deep, &deep, &masks), "width], not [1, 2, 2, 4]");
    assert_refused(attention.forward(&x, &other, &other, &masks), "differ in their batch");
    Ok(())
}

#[test]
fn state_is_not_lost_to_a_clash_of_names_or_shapes() -> Result<()> {
    let layer = nn::Linear::new(2, 3)?;
    assert_refused(layer.state_dict().rename(|_| Some("same".into())), "both be \"same\"");
    assert_refused(optim::Ema::new(layer.parameters(), 1.5), "in [0, 1], not 1.5");

    let (v, wrong) = (&layer.parameters()[0], floats([5]));
    let before = v.get().to_vec::<f32>()?;
    assert_refused(Variable::update([v], [&wrong], |[v], [x]| [v + x]), "[3, 2] with [5]");
    assert_refused(Variable::update([v, v], [], |[a, b], []| [a + 1.0, b]), "listed twice");
    assert_eq!(v.get().to_vec::<f32>()?, before);
    Ok(())
}

#[test]
fn gradients_say_why_there_is_none() -> Result<()> {
    let (plain, x, unused) = (floats([2]), floats([2]).with_grad()?, floats([2]).with_grad()?);
    assert_refused(integers([2]).with_grad(), "only floats have gradients, not i64");
    assert_refused(plain.sum(..)?.backward(), "no trainable parameter");
    assert_refused(x.exp().backward_with(&floats([3])), "a gradient of [3] for a tensor of [2]");
    assert_refused(grad(&[&x.sum(..)?], &[&unused], GradOptions::default()), "does not depend");

    let between = x.exp();
    let mut gradients = between.sum(..)?.backward()?;
    assert_refused(gradients.of(&plain), "not marked `with_grad`");
    assert_refused(gradients.of(&between), "intermediate result");
    assert_refused(gradients.of(&unused), "does not depend on this");
    assert_refused(gradients.set(&plain, floats([2])), "not marked `with_grad`");
    assert_refused(gradients.set(&x, floats([3])), "expected [2], not [3]");
    assert_refused(gradients.set(&x, integers([2])), "expected f32, not i64");
    Ok(())
}

#[test]
fn a_folder_or_header_that_holds_no_weights_is_explained() -> Result<()> {
    let folder = tempfile::tempdir()?;
    assert_refused(rushlight::io::load(&folder), "the folder holds none of");

    let index = folder.path().join("model.safetensors.index.json");
    for (text, cause) in [("{}", "no `weight_map`"), (r#"{"weight_map":{"a":1}}"#, "no file name")]
    {
        std::fs::write(&index, text)?;
        assert_refused(rushlight::io::load(&folder), cause);
    }

    let file = folder.path().join("w.safetensors");
    for (metadata, cause) in [("3", "is not a map"), (r#"{"a":3}"#, "is not a string")] {
        let header = format!(r#"{{"__metadata__":{metadata}}}"#);
        std::fs::write(&file, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
        assert_refused(rushlight::io::load(&file), cause);
    }
    Ok(())
}
