//! A loader's position, and the seed of what its data set draws.

use std::collections::BTreeSet;

use rushlight::data::{Lazy, StreamLoader};
use rushlight::io::Checkpoint;
use rushlight::prelude::*;

use crate::assert_refused;

fn numbers(len: usize) -> Lazy<Tensor> {
    data::from_fn(len, |i| Ok(Tensor::new(i as i64)))
}

fn noise(len: usize) -> Lazy<Tensor> {
    data::from_fn(len, |_| Tensor::randint(0, 1 << 50, ()))
}

fn rows(batches: impl IntoIterator<Item = Result<Tensor>>) -> Vec<i64> {
    batches.into_iter().flat_map(|batch| batch.unwrap().to_vec::<i64>().unwrap()).collect()
}

fn sorted(mut rows: Vec<i64>) -> Vec<i64> {
    rows.sort();
    rows
}

/// A loader of 10 shuffled numbers, resumed from wherever `other` is.
fn resumed(other: &DataLoader<Tensor>, batch_size: usize) -> DataLoader<Tensor> {
    let loader = DataLoader::new(numbers(10), batch_size).shuffle(7);
    loader.load_state_dict(&other.state_dict()).unwrap();
    loader
}

#[test]
fn no_two_loaders_share_their_draws() -> Result<()> {
    manual_seed(0)?;
    let loaders = [
        DataLoader::new(noise(40), 4).shuffle(0),
        DataLoader::new(noise(20), 4).shuffle(0),
        DataLoader::new(noise(40), 4),
        DataLoader::new(noise(40), 4).num_workers(2),
        DataLoader::new(noise(40), 4).shard(0, 2),
        DataLoader::new(noise(40), 4).shard(1, 2),
    ];
    let mut all = Vec::from_iter(loaders.iter().chain(&loaders).flat_map(rows));
    for (first, second) in loaders[2].iter().zip(&loaders[3]) {
        all.extend(rows([first, second]));
    }
    assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    Ok(())
}

#[test]
fn a_loader_with_no_seed_follows_manual_seed_and_one_with_a_seed_does_not() {
    let draws = |seed, loader: DataLoader<Tensor>| {
        manual_seed(seed).unwrap();
        rows(&loader)
    };
    let plain = || DataLoader::new(noise(8), 3);
    assert_eq!(draws(1, plain()), draws(1, plain().num_workers(2)));
    assert_ne!(draws(1, plain()), draws(2, plain()));
    assert_eq!(draws(1, plain().shuffle(5)), draws(2, plain().shuffle(5)));
}

#[test]
fn a_loader_of_plain_data_leaves_the_generator_alone() -> Result<()> {
    manual_seed(3)?;
    let expected = Tensor::rand(4)?;
    manual_seed(3)?;
    assert_eq!(rows(DataLoader::new(numbers(5), 2)), [0, 1, 2, 3, 4]);
    assert!(Tensor::rand(4)?.equal(&expected)?);
    Ok(())
}

#[test]
fn the_draws_of_a_loader_with_no_seed_resume_exactly() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |name: &str, steps| -> Result<Vec<i64>> {
        manual_seed(4)?;
        let (loader, path) =
            (DataLoader::new(noise(6), 2).num_workers(1), folder.path().join(name));
        let checkpoint = Checkpoint::new().with("loader", &loader);
        checkpoint.resume(&path)?;
        let seen = rows(std::iter::repeat(&loader).flatten().take(steps));
        checkpoint.save(&path).map(|()| seen)
    };
    let pieces = [1, 1, 1, 4, 2].map(|steps| run("pieces", steps).unwrap());
    assert_eq!(pieces.concat(), run("whole", 9)?);
    Ok(())
}

#[test]
fn a_pass_inside_an_epoch_is_whole_and_disturbs_nothing() -> Result<()> {
    for (batch_size, workers) in [(3, 0), (4, 2), (10, 0)] {
        let new = || DataLoader::new(numbers(10), batch_size).shuffle(7).num_workers(workers);
        let (loader, alone) = (new(), new());
        for _epoch in 0..2 {
            let mut expected = alone.iter();
            for batch in &loader {
                assert_eq!(rows([batch]), rows(expected.next()));
                assert_eq!(sorted(rows(&loader)), Vec::from_iter(0..10));
                assert_eq!(loader.position()?, alone.position()?);
            }
            assert!(expected.next().is_none());
        }
        assert_eq!(loader.position()?, (2, 0));
    }
    Ok(())
}

#[test]
fn several_passes_and_peeks_inside_an_epoch_cost_it_nothing() -> Result<()> {
    let loader = DataLoader::new(numbers(100), 25).shuffle(7);
    let (mut seen, mut peeks) = (Vec::new(), BTreeSet::new());
    for batch in &loader {
        seen.extend(rows([batch]));
        for _ in 0..2 {
            assert_eq!(rows(&loader).len(), 100);
            assert!(peeks.insert(rows(loader.iter().next())));
        }
    }
    assert_eq!((sorted(seen), loader.position()?), (Vec::from_iter(0..100), (1, 0)));
    Ok(())
}

#[test]
fn a_peek_costs_no_epoch() -> Result<()> {
    for (batch_size, peeked, kept) in [(3, 1, false), (3, 2, false), (10, 1, false), (3, 1, true)] {
        let loader = DataLoader::new(numbers(10), batch_size).shuffle(7);
        let mut peek = loader.iter();
        _ = rows(peek.by_ref().take(peeked));
        let peek = kept.then_some(peek);
        let epochs = Vec::from_iter((loader.position()?.0..3).map(|_| sorted(rows(&loader))));
        drop(peek);
        assert_eq!(epochs, vec![Vec::from_iter(0..10); 3]);
        assert_eq!(loader.position()?, (3, 0));
    }
    Ok(())
}

#[test]
fn a_peek_after_a_resume_neither_loses_nor_repeats_a_batch() {
    let expected = rows(DataLoader::new(numbers(10), 4).shuffle(7));
    for done in [1, 2] {
        let first = DataLoader::new(numbers(10), 4).shuffle(7);
        _ = rows(first.iter().take(done));
        let second = resumed(&first, 4);
        _ = second.iter().next();
        assert_eq!(second.position().unwrap().0, 0);
        assert_eq!(rows(&second), expected[4 * done..]);
    }
}

#[test]
fn loops_that_are_all_left_early_each_see_other_examples() {
    let loader = DataLoader::new(numbers(1000), 4).shuffle(7);
    for taken in [1, 2] {
        assert_eq!(BTreeSet::from_iter((0..5).map(|_| rows(loader.iter().take(taken)))).len(), 5);
    }
    let in_order = DataLoader::new(numbers(10), 2);
    assert_eq!([0; 2].map(|_| rows(in_order.iter().take(2))), [[0, 1, 2, 3]; 2]);
}

#[test]
fn an_iterator_that_replaces_a_spent_one_is_the_next_epoch() -> Result<()> {
    let new = || DataLoader::new(numbers(10), 4).shuffle(7);
    let (loader, expected) = (new(), new());
    let mut batches = loader.iter();
    for batch in std::iter::repeat(&expected).flatten().take(8) {
        if batches.len() == 0 {
            batches = loader.iter();
        }
        assert_eq!(rows(batches.next()), rows([batch]));
        assert_eq!(loader.position()?, expected.position()?);
    }
    Ok(())
}

#[test]
fn a_save_after_a_break_resumes_at_the_next_example_in_batches_of_any_size() -> Result<()> {
    let whole = DataLoader::new(numbers(10), 2).shuffle(7);
    let [first_epoch, second_epoch] = [rows(&whole), rows(&whole)];
    for (before, taken, after) in [(2, 2, 2), (2, 2, 4), (4, 1, 3), (3, 3, 2), (1, 7, 64)] {
        let first = DataLoader::new(numbers(10), before).shuffle(7).num_workers(2);
        let seen = rows(first.iter().take(taken));
        let second = resumed(&first, after);
        assert_eq!([seen.clone(), rows(&second)].concat(), first_epoch);
        assert_eq!((second.position()?, &rows(&second)), ((1, 0), &second_epoch));

        let shards = [0, 1, 2].map(|rank| rows(resumed(&first, after).shard(rank, 3)));
        assert_eq!(sorted([seen.clone(), shards.concat()].concat()), Vec::from_iter(0..10));

        let dropping = resumed(&first, after).drop_last(true);
        let rest = &first_epoch[seen.len()..];
        assert_eq!(rows(&dropping), rest[..rest.len() / after * after]);
        assert_eq!(dropping.position()?, (1, 0));

        // The epoch that was under way keeps its order.
        assert_eq!(rows(resumed(&first, after).shuffle(8)), rest);
    }
    Ok(())
}

#[test]
fn a_resume_in_other_batches_repeats_no_draws() -> Result<()> {
    let first = DataLoader::new(noise(16), 2).shuffle(0);
    let mut all = rows(first.iter().take(4));
    let second = DataLoader::new(noise(16), 4).shuffle(0);
    second.load_state_dict(&first.state_dict())?;
    all.extend(rows(&second));
    assert_eq!(BTreeSet::from_iter(all).len(), 16);
    Ok(())
}

#[test]
fn loading_the_present_position_continues_from_it() -> Result<()> {
    let loader = DataLoader::new(numbers(6), 2);
    assert_eq!(rows(loader.iter().take(2)), [0, 1, 2, 3]);
    loader.load_state_dict(&loader.state_dict())?;
    assert_eq!(rows(&loader), [4, 5]);
    Ok(())
}

#[test]
fn a_position_that_cannot_be_continued_is_refused() -> Result<()> {
    let first = DataLoader::new(numbers(10), 2).shuffle(7);
    _ = rows(first.iter().take(2));
    let next = |loader: DataLoader<Tensor>| {
        loader.load_state_dict(&first.state_dict())?;
        loader.iter().next().unwrap()
    };
    let mend = "set_position(0, 0)";
    assert_refused(next(DataLoader::new(numbers(30), 2).shuffle(7)), mend);
    assert_refused(next(DataLoader::new(numbers(3), 2).shuffle(7)), mend);
    assert_refused(next(DataLoader::new(numbers(10), 2)), mend);

    let mut early = first.iter();
    first.set_position(4, 1)?;
    assert!(early.next().unwrap().unwrap_err().message().contains("make it later"));
    let future = nn::StateDict::from_iter([("position", tensor![3, 0, 0, 0, 0, 0, 0, 0, 0])]);
    assert_refused(first.load_state_dict(&future), "version 1 to 2");
    assert_eq!(first.position()?, (4, 1));
    Ok(())
}

/// The numbers are what release 0.1 gives from batch 1 of epoch 2.
#[test]
fn a_position_of_version_one_resumes_with_its_order_and_its_draws() -> Result<()> {
    let cases: [(_, _, &[i64]); 3] = [
        (Some(7), (0, 1), &[935, 514, 601, 353, 419, 223, 706, 655, 469, 808, 397, 959, 73, 133]),
        (Some(7), (1, 2), &[663, 340, 218, 497, 859, 24, 124]),
        (None, (0, 1), &[445, 521, 694, 760, 896, 995, 33, 174, 218, 330, 456, 544, 665, 786]),
    ];
    for (seed, (rank, ranks), expected) in cases {
        let mut state = nn::StateDict::from_iter([("position", tensor![2, 1])]);
        let mut found = Vec::new();
        for steps in [1, 3] {
            let set = data::from_fn(10, |i| Ok(Tensor::randint(0, 100, ())? + 100 * i as i64));
            let loader = DataLoader::new(set, 4).shard(rank, ranks);
            let loader = seed.into_iter().fold(loader, DataLoader::shuffle);
            loader.load_state_dict(&state)?;
            found.extend(rows(std::iter::repeat(&loader).flatten().take(steps)));
            state = loader.state_dict();
        }
        assert_eq!(found, expected);
    }
    let fresh = DataLoader::new(numbers(10), 3).shuffle(7);
    assert_eq!(rows(&fresh), [5, 2, 3, 4, 6, 1, 9, 0, 7, 8]);
    assert_eq!(rows(&fresh), [7, 9, 8, 2, 0, 4, 5, 6, 1, 3]);
    Ok(())
}

#[test]
fn a_loader_cannot_be_frozen_into_a_plan() -> Result<()> {
    let loader = DataLoader::new(numbers(6), 2);
    let begun = std::sync::Mutex::new(loader.iter());
    let stream = StreamLoader::new(|| Ok([Ok(tensor![1])]), 1);
    let reads: [&(dyn Fn() -> Result<Tensor> + Sync); 4] = [
        &|| loader.iter().next().unwrap(),
        &|| begun.lock().unwrap().next().unwrap(),
        &|| stream.iter().next().unwrap(),
        &|| Ok(Tensor::new(loader.position()?.0 as i64)),
    ];
    for read in reads {
        let error = compile(|x: &Tensor| Ok(read()? + x)).call(&tensor![1]).unwrap_err();
        assert!(error.message().contains("pass the batch as an argument"), "{error}");
    }
    assert_eq!((rows(&loader).len(), loader.position()?), (6, (1, 0)));
    Ok(())
}

fn stream(len: i64, batch_size: usize) -> StreamLoader<Tensor> {
    let noisy = |i| Ok(Tensor::randint(0, 1000, ())? + 1000 * i);
    StreamLoader::new(move || Ok((0..len).map(noisy)), batch_size)
}

#[test]
fn a_stream_gives_each_example_once_in_a_new_order_each_epoch() -> Result<()> {
    let positions = |rows: Vec<i64>| Vec::from_iter(rows.iter().map(|row| row / 1000));
    assert_eq!(positions(rows(stream(7, 3))), Vec::from_iter(0..7));
    assert_eq!(positions(rows(stream(7, 3).drop_last(true))), Vec::from_iter(0..6));
    assert_eq!(positions(rows(stream(i64::MAX, 2).iter().take(2))), [0, 1, 2, 3]);
    assert_ne!(rows(stream(7, 3)), rows(stream(7, 3)));

    let loader = stream(50, 8).shuffle(1, 16);
    let [first, second] = [rows(&loader), rows(&loader)];
    assert_ne!(positions(first.clone()), positions(second));
    assert_eq!(sorted(positions(first.clone())), Vec::from_iter(0..50));
    assert_eq!(loader.position()?, (2, 0));
    let shards = [0, 1, 2].map(|rank| rows(stream(50, 8).shuffle(1, 16).shard(rank, 3)));
    assert_eq!(sorted(shards.concat()), sorted(first));
    Ok(())
}

#[test]
fn a_stream_resumes_exactly_in_batches_of_any_size() -> Result<()> {
    let whole = stream(12, 4).shuffle(1, 5);
    let expected = [rows(&whole), rows(&whole)].concat();
    for (taken, after) in [(1, 4), (2, 3), (3, 5)] {
        let first = stream(12, 4).shuffle(1, 5);
        let mut seen = rows(first.iter().take(taken));
        let second = stream(12, after).shuffle(1, 5);
        second.load_state_dict(&first.state_dict())?;
        seen.extend((second.position()?.0..2).flat_map(|_| rows(&second)));
        assert_eq!(seen, expected);
    }
    _ = rows(whole.iter().take(2));
    for changed in [stream(5, 4).shuffle(1, 5), stream(12, 4).shuffle(1, 6)] {
        changed.load_state_dict(&whole.state_dict())?;
        assert!(changed.iter().next().unwrap().unwrap_err().message().contains("set_position(2"));
    }
    Ok(())
}
