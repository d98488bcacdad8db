//! Data sets and the loader.

use std::fs;

use rushlight::data::{Standardize, TensorDataset};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

fn numbers(len: i64) -> TensorDataset<Tensor> {
    TensorDataset::new(Tensor::arange(len).unwrap()).unwrap()
}

fn epoch(loader: &DataLoader<Tensor>) -> Vec<Vec<i64>> {
    loader.iter().map(|batch| batch.unwrap().to_vec().unwrap()).collect()
}

#[test]
fn batches_come_in_order_with_any_number_of_workers() {
    for workers in [0, 1, 2, 5] {
        let loader = DataLoader::new(numbers(10), 4).num_workers(workers);
        for _ in 0..2 {
            assert_eq!(epoch(&loader), [vec![0, 1, 2, 3], vec![4, 5, 6, 7], vec![8, 9]]);
        }
        assert_eq!(epoch(&loader.drop_last(true)), [[0, 1, 2, 3], [4, 5, 6, 7]]);
    }
    assert!(epoch(&DataLoader::new(numbers(0), 4).shard(1, 2).num_workers(2)).is_empty());
}

#[test]
fn each_epoch_has_its_own_order_and_a_seed_repeats_them() {
    let loader = |seed| DataLoader::new(numbers(50), 8).shuffle(seed);
    let (a, b) = (loader(1), loader(1));
    let (first, second) = (epoch(&a), epoch(&a));
    assert!(first != second && first != epoch(&loader(2)));
    assert_eq!((epoch(&b), epoch(&b)), (first.clone(), second));
    let mut seen = first.concat();
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..50));
}

#[test]
fn random_augmentation_depends_on_neither_workers_nor_the_starting_point() -> Result<()> {
    let noisy = || data::from_fn(12, |_| Tensor::randint(0, 1 << 40, ()));
    let expected = epoch(&DataLoader::new(noisy(), 3).shuffle(7));
    assert_ne!(expected[0], expected[1]);
    let loader = DataLoader::new(noisy(), 3).shuffle(7).num_workers(2);
    loader.set_position(0, 1)?;
    assert_eq!(epoch(&loader), expected[1..]);
    assert_ne!(epoch(&loader), expected);
    Ok(())
}

#[test]
fn the_loop_after_one_that_was_left_is_whole() -> Result<()> {
    let loader = DataLoader::new(numbers(100), 2).num_workers(2);
    let mut batches = loader.iter();
    batches.next();
    assert_eq!((loader.position()?, batches.len()), ((0, 1), 49));
    drop(batches);
    assert_eq!((loader.position()?, epoch(&loader).len()), ((0, 1), 50));
    Ok(())
}

#[test]
fn shards_divide_each_batch() {
    let loader = || DataLoader::new(numbers(10), 4).shuffle(3);
    let shards = [0, 1, 2].map(|rank| epoch(&loader().shard(rank, 3)));
    let joined = |batch: usize| shards.iter().flat_map(|shard| shard[batch].clone()).collect();
    assert_eq!((0..3).map(joined).collect::<Vec<Vec<_>>>(), epoch(&loader()));
    let sizes = shards.map(|shard| Vec::from_iter(shard.iter().map(Vec::len)));
    assert_eq!(sizes, [[2, 2, 1], [1, 1, 1], [1, 1, 0]]);
}

#[test]
fn a_workers_error_arrives_in_its_place_and_its_panic_is_not_swallowed() {
    let failing = data::from_fn(4, |i| Tensor::zeros([2])?.select(0, i % 3));
    let results = DataLoader::new(failing, 1).num_workers(2).iter().map(|batch| batch.is_ok());
    assert!(results.eq([true, true, false, true]));
    let panicking = || {
        let dataset = data::from_fn(4, |i| Ok(Tensor::new([1, 2][i])));
        DataLoader::new(dataset, 1).num_workers(2).iter().count()
    };
    assert!(std::panic::catch_unwind(panicking).is_err());
}

#[test]
fn misuse_is_refused() -> Result<()> {
    let first = |loader: DataLoader<Tensor>| loader.iter().next().unwrap();
    assert_refused(first(DataLoader::new(numbers(4), 0)), "must be positive");
    assert_refused(first(DataLoader::new(numbers(4), 2).shard(2, 2)), "no rank 2");
    let (three, four) = (Tensor::zeros([3])?, Tensor::zeros([4])?);
    assert_refused(TensorDataset::new((three, four)), "3 rows, and another 4");
    assert_refused(numbers(4).get(4), "no example 4 among 4");
    assert_refused(numbers(4).subset([9]), "no example 9");
    assert_refused(numbers(4).random_split([0.5, 0.6], 0), "add up to 1");
    Ok(())
}

#[test]
fn splits_share_nothing_and_lose_nothing() -> Result<()> {
    let parts = numbers(11).random_split([0.5, 0.25, 0.25], 0)?;
    assert_eq!(parts.each_ref().map(Dataset::len), [6, 3, 2]);
    let mut seen = parts.map(|part| part.all().unwrap().to_vec::<i64>().unwrap()).concat();
    assert!(!seen.is_sorted());
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..11));
    Ok(())
}

#[test]
fn uneven_sequences_are_padded_by_collate() -> Result<()> {
    let sequences = data::from_fn(3, |i| Tensor::arange(i as i64));
    assert!(sequences.all().unwrap_err().message().contains("cannot batch [0] with [1]"));
    let padded = sequences.collate(|rows| data::pad_sequence(&rows, -1));
    assert_eq!(epoch(&DataLoader::new(padded, 3)), [[-1, -1, 0, -1, 0, 1]]);
    Ok(())
}

#[test]
fn standardize_takes_tiny_and_huge_features_alike() -> Result<()> {
    for unit in [1e-25, 1e19] {
        let rows = tensor![[1.0f32], [3.0], [5.0]] * unit;
        assert_close(&Standardize::fit(&rows)?.forward(&rows)?, &[-1.22474, 0.0, 1.22474]);
    }
    Ok(())
}

#[test]
fn standardize_leaves_a_constant_feature_at_zero() -> Result<()> {
    let rows = tensor![[1.0, 0.1], [3.0, 0.1], [5.0, 0.1]];
    let scaler = Standardize::fit(&rows)?;
    assert_close(&scaler.std.get(), &[1.63299, 1.0]);
    assert_close(&scaler.forward(&rows)?, &[-1.22474, 0.0, 0.0, 0.0, 1.22474, 0.0]);
    assert_close(&scaler.inverse(&Tensor::ones([2])?)?, &[4.63299, 1.1]);
    Ok(())
}

#[test]
fn the_built_in_sets_have_their_published_values() -> Result<()> {
    let (x, y) = data::iris()?.into_tensors();
    assert_close(&x.mean(0)?, &[5.84333, 3.05733, 3.758, 1.19933]);
    assert_eq!(y.sum(..)?.item::<i64>()?, 150);
    let mut total = 0.0;
    for batch in DataLoader::new(data::digits()?, 1000).shuffle(0).on(Device::reference()) {
        let (x, y) = batch?;
        assert_eq!((x.size(1)?, y.device()), (64, Device::reference()));
        total += x.sum(..)?.item::<f64>()?;
    }
    assert_eq!(total * 16.0, 561_718.0);
    Ok(())
}

#[test]
fn an_idx_folder_loads_and_its_faults_are_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes);
    let images = [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 102, 255];
    write("train-images-idx3-ubyte", &images)?;
    write("t10k-images.idx3-ubyte", &images)?;
    write("train-labels-idx1-ubyte", &[0, 0, 8, 1, 0, 0, 0, 2, 7, 3])?;
    assert_refused(data::idx_folder(&folder), "no file like t10k-labels-idx1-ubyte");
    write("t10k-labels-idx1-ubyte", &[0, 0, 8, 1, 0, 0, 0, 1, 7])?;
    assert_refused(data::idx_folder(&folder), "expected 2 labels, not [1]");
    write("t10k-labels-idx1-ubyte", &[0, 0, 8, 1, 0, 0, 0, 2, 7])?;
    assert_refused(data::idx_folder(&folder), "truncated");
    write("t10k-labels-idx1-ubyte", &[0, 0, 8, 1, 0, 0, 0, 2, 7, 3])?;
    let (image, label) = data::idx_folder(&folder)?[1].get(1)?;
    assert_eq!((image.shape(), label.item::<i64>()?), (&[1, 1, 2][..], 3));
    assert_close(&image, &[0.4, 1.0]);
    Ok(())
}

#[test]
fn each_part_of_a_batch_is_padded_to_its_own_longest() -> Result<()> {
    let example = |i| Ok((Tensor::ones([i, 2])?, Tensor::arange(4 - i)?, Tensor::new(i as i64)));
    let examples = data::from_fn(4, example);
    assert!(examples.all().unwrap_err().message().contains("`padded`"));
    let (rows, counts, labels) = examples.padded_with([9, 9, 0]).get_batch(&[2, 1])?;
    assert_eq!((rows.shape(), counts.shape()), (&[2, 2, 2][..], &[2, 3][..]));
    assert_close(&rows, &[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 9.0, 9.0]);
    assert_eq!(counts.to_vec::<i64>()?, [0, 1, 9, 0, 1, 2]);
    assert_eq!(labels.to_vec::<i64>()?, [2, 1]);
    Ok(())
}

#[test]
fn a_step_on_batches_sees_whole_ones_whatever_follows_it() -> Result<()> {
    let centred = || data::from_fn(4, |i| Ok(tensor![i as f32])).map_batch(|x| Ok(&x - x.mean(0)?));
    let doubled = |x: Tensor| Ok(x * 2.0);
    assert_close(&centred().map(doubled).all()?, &[-3.0, -1.0, 1.0, 3.0]);
    assert_close(&centred().subset([3, 0])?.padded(0).map(doubled).all()?, &[3.0, -3.0]);
    let mixed = centred().chain(centred()).map(doubled).get_batch(&[0, 7, 1, 4])?;
    assert_close(&mixed, &[-1.0, 3.0, 1.0, -3.0]);
    let error = centred().map_batch(|x| x.sum(0)).map(doubled).all().unwrap_err();
    assert!(error.message().contains("put `map` before"), "{error}");
    Ok(())
}
