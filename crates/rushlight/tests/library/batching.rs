//! Samplers, joined data sets, and padding.

use rushlight::data::{
    Lazy, LengthGroupedSampler, StreamLoader, TensorDataset, WeightedRandomSampler,
};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

fn numbers(len: usize) -> TensorDataset<Tensor> {
    TensorDataset::new(Tensor::arange(len).unwrap()).unwrap()
}

fn batches(batches: impl IntoIterator<Item = Result<Tensor>>) -> Vec<Vec<i64>> {
    batches.into_iter().map(|batch| batch.unwrap().to_vec().unwrap()).collect()
}

fn share(rows: &[i64], value: i64) -> f64 {
    rows.iter().filter(|&&row| row == value).count() as f64 / rows.len() as f64
}

#[test]
fn examples_are_drawn_in_proportion_to_their_weights() -> Result<()> {
    let sampler = WeightedRandomSampler::new([0.0, 1e308, 0.0, 0.25e308, 0.0], 5000)?;
    let loader = DataLoader::new(numbers(5), 1000).sampler(sampler, 0);
    let rows = batches(&loader).concat();
    assert_eq!((loader.len(), share(&rows, 1) + share(&rows, 3)), (5, 1.0));
    assert!((share(&rows, 1) - 0.8).abs() < 0.02);
    assert_ne!(batches(&loader).concat(), rows);

    let labels = Vec::from_iter((0..2000).map(|i| i == 7));
    let balanced = DataLoader::new(numbers(2000), 500);
    let balanced = balanced.sampler(WeightedRandomSampler::balanced(&labels)?, 0);
    assert!((share(&batches(balanced).concat(), 7) - 0.5).abs() < 0.04);

    let once = WeightedRandomSampler::new([3, 0, 1], 2)?.replacement(false);
    let loader = DataLoader::new(numbers(3), 2).sampler(once, 0);
    let epochs = batches(std::iter::repeat(&loader).flatten().take(1000));
    assert!(epochs.iter().all(|epoch| *epoch == [0, 2] || *epoch == [2, 0]));
    assert!((share(&Vec::from_iter(epochs.iter().map(|epoch| epoch[0])), 0) - 0.75).abs() < 0.04);
    Ok(())
}

#[test]
fn weights_and_lengths_that_do_not_fit_are_refused() -> Result<()> {
    assert_refused(WeightedRandomSampler::new([1.0, f64::NAN], 2), "1 is NaN");
    assert_refused(WeightedRandomSampler::new([0, 0], 2), "must be positive");
    let first = |loader: DataLoader<Tensor>| loader.iter().next().unwrap();
    let two = WeightedRandomSampler::new([1, 9], 3)?;
    assert_refused(first(DataLoader::new(numbers(9), 2).sampler(two.clone(), 0)), "each class");
    let once = two.replacement(false);
    assert_refused(first(DataLoader::new(numbers(2), 2).sampler(once, 0)), "cannot draw 3");
    let short = LengthGroupedSampler::new([1]);
    assert_refused(first(DataLoader::new(numbers(2), 2).sampler(short, 0)), "1 lengths for 2");
    Ok(())
}

#[test]
fn grouping_by_length_gives_each_example_once_beside_its_like() {
    let loader = DataLoader::new(numbers(203), 10).sampler(LengthGroupedSampler::new(0..203), 0);
    let epoch = batches(&loader);
    let spread = |batch: &Vec<i64>| batch.iter().max().unwrap() - batch.iter().min().unwrap();
    assert!(epoch[..20].iter().all(|batch| spread(batch) <= 12));
    assert!(!epoch.iter().map(|batch| -batch[0]).take(20).is_sorted());
    assert_ne!(batches(&loader)[20], epoch[20]);
    let mut rows = epoch.concat();
    rows.sort();
    assert_eq!(rows, Vec::from_iter(0..203));
}

#[test]
fn samplers_resume_exactly_in_batches_of_any_size() -> Result<()> {
    let weighted = WeightedRandomSampler::new(1..=30, 40)?;
    let loaders: [&dyn Fn(usize) -> DataLoader<Tensor>; 2] =
        [&|size| DataLoader::new(numbers(30), size).sampler(weighted.clone(), 3), &|size| {
            DataLoader::new(numbers(30), size).sampler(LengthGroupedSampler::new(0..30), 3)
        }];
    for new in loaders {
        let first = new(4);
        let seen = batches(first.iter().take(3));
        for size in [4, 7] {
            let second = new(size).num_workers(2);
            second.load_state_dict(&first.state_dict())?;
            assert_eq!(
                [seen.concat(), batches(second).concat()].concat(),
                batches(new(4)).concat()
            );
        }
    }
    Ok(())
}

#[test]
fn joined_sets_keep_their_order_and_their_batch_functions() -> Result<()> {
    let joined = data::concat([numbers(2), numbers(0), numbers(3)]);
    assert_eq!(joined.all()?.to_vec::<i64>()?, [0, 1, 0, 1, 2]);
    assert_eq!(joined.get(2)?.item::<i64>()?, 0);
    assert!(joined.get(5).is_err());
    let totals = numbers(4).map_batch(|batch| Ok(batch.sum(..)? * 100 + batch));
    let mixed = joined.chain(totals).get_batch(&[8, 4, 6, 1])?;
    assert_eq!(mixed.to_vec::<i64>()?, [403, 2, 401, 1]);
    Ok(())
}

/// Words, and a tag for each.
fn tagged() -> Lazy {
    data::from_fn(3, |i| Ok((Tensor::arange(i + 1)? + 5, Tensor::ones(i + 1)?.to(DType::I64)?)))
}

#[test]
fn one_value_never_pads_labels_with_a_class() -> Result<()> {
    assert_refused(tagged().padded(0).all(), "padded_with([0, -100])");
    assert_refused(tagged().padded(1).all(), "padded_with([1, -100])");
    assert_eq!(tagged().padded(-1).get_batch(&[0, 1])?.1.to_vec::<i64>()?, [1, -1, 1, 1]);
    let classified = tagged().map(|(words, _)| Ok((words, tensor![0.0, 1.0]))).padded(0);
    assert_eq!(classified.get_batch(&[0, 1])?.0.to_vec::<i64>()?, [5, 0, 5, 6]);
    assert_refused(tagged().padded_with([0]).all(), "needs 2 values");
    assert_refused(tagged().padded_with([0.0, 0.5]).all(), "cannot pad i64 with 0.5");
    Ok(())
}

#[test]
fn padding_adds_nothing_to_the_loss_and_its_mask_is_exact() -> Result<()> {
    // The word 5 is real, though it is also the padding.
    let ((words, tags), (padding, _)) = tagged().padded_with_masks([5, -100]).all()?;
    assert_eq!(words.to_vec::<i64>()?, [5, 5, 5, 5, 6, 5, 5, 6, 7]);
    assert_eq!(padding.to_vec::<i64>()?, [0, 1, 1, 0, 0, 1, 0, 0, 0]);
    let logits = tensor![[0.0, 1.0]].repeat([9, 1])?;
    assert_close(&nn::cross_entropy(&logits, &tags.reshape(9)?)?, &[0.313262]);

    let lines = || Ok((1..3).map(Tensor::arange));
    let stream = StreamLoader::new(lines, 2).collate(|lines| data::pad_batch(lines, [9]));
    let (words, padding) = stream.iter().next().unwrap()?;
    assert_eq!([words.to_vec::<i64>()?, padding.to_vec()?], [[0, 9, 0, 1], [0, 1, 0, 0]]);
    Ok(())
}
