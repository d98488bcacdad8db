//! Each check runs as a world of one, and with the `mpi` feature also on several ranks.

use rushlight::distributed::{DataParallel, World};
use rushlight::prelude::*;
use rushlight::{Reduce, io::Checkpoint};

use crate::{assert_close, assert_refused};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Whole,
    Optimizer,
    Gradients,
}

/// Its first and last layers are tied, and it has a parameter that is frozen and one never used.
#[derive(Module)]
struct Net {
    embedding: nn::Embedding,
    hidden: nn::Linear,
    gain: Variable,
    unused: Variable,
}

impl Net {
    fn new(seed: u64) -> Result<Self> {
        manual_seed(seed)?;
        let (embedding, hidden) = (nn::Embedding::new(7, 5)?, nn::Linear::new(5, 5)?);
        hidden.bias.as_ref().unwrap().set_trainable(false)?;
        let [gain, unused] = [Tensor::new(1.0), Tensor::ones([3])?].map(Variable::parameter);
        Ok(Self { embedding, hidden, gain: gain?, unused: unused? })
    }

    fn loss(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let hidden = self.hidden.forward(&self.embedding.forward(x)?)?.tanh() * self.gain.get();
        nn::cross_entropy(&hidden.matmul(&self.embedding.weight.get().t()?)?, y)
    }
}

/// Batches of 6, 6 and 1, so that some ranks' parts are empty.
fn loader() -> Result<DataLoader> {
    let x = Tensor::arange(13)?.remainder(7)?;
    let y = (&x * 3).remainder(7)?;
    Ok(DataLoader::new(data::TensorDataset::new((x, y))?, 6).shuffle(1))
}

fn assert_same(found: &impl Module, expected: &impl Module, case: impl std::fmt::Debug) {
    for ((name, a), (_, b)) in found.state().iter().zip(expected.state()) {
        let gap = (a.get() - b.get()).abs().max().unwrap().item::<f64>().unwrap();
        assert!(gap < 1e-5, "{name} is off by {gap} in {case:?}");
    }
}

fn collectives(world: &World) -> Result<()> {
    let (rank, size) = (world.rank() as f64, world.size() as f64);
    let (sum, each) =
        (size * (size - 1.0) / 2.0, Vec::from_iter((0..world.size()).map(|r| r as f64)));
    for dtype in [DType::U8, DType::I32, DType::I64, DType::BF16, DType::F32, DType::F64] {
        let x = Tensor::from_slice(&[1.0, rank], 2)?.to(dtype)?.flip(0)?;
        let total = world.all_reduce(&x, Reduce::Sum)?;
        assert_eq!(total.dtype(), dtype);
        assert_close(&total, &[sum, size]);
        assert_close(&world.all_reduce(&x, Reduce::Amax)?, &[size - 1.0, 1.0]);
        assert_close(&world.broadcast(&x, world.size() - 1)?, &[size - 1.0, 1.0]);
        let all = world.all_gather(&x)?;
        assert_close(&all.select(1, 0)?, &each);
        assert_close(&world.reduce_scatter(&all, Reduce::Mean)?, &[rank, 1.0]);
    }
    let last = world.rank() + 1 == world.size();
    let odd = Tensor::new(if last { f32::NAN } else { 1.0 });
    assert_close(&world.all_reduce(&odd, Reduce::Amin)?, &[f64::NAN]);
    assert_eq!(world.all_gather(&Tensor::zeros([0, 2])?)?.shape(), [world.size(), 0, 2]);

    // Rank r has r + 1 examples, whose mean is r.
    let expected = each.iter().map(|r| r * (r + 1.0)).sum::<f64>() / (sum + size);
    let mean = compile(|x: &Tensor| world.mean(x, world.rank() + 1));
    (0..2).try_for_each(|_| {
        mean.call(&Tensor::new(rank as f32)).map(|it| assert_close(&it, &[expected]))
    })?;

    let x = tensor![1.0].with_grad()?;
    let loss = (world.all_gather(&x)?.sum(..)? + world.broadcast(&x, 0)?.sum(..)?) * (rank + 1.0);
    let uses = if rank == 0.0 { 2.0 } else { 1.0 };
    assert_close(loss.backward()?.of(&x)?, &[uses * (sum + size)]);
    assert_refused(world.broadcast(&x, 9), "no rank 9");
    assert_refused(world.reduce_scatter(&Tensor::zeros([9])?, Reduce::Sum), "a row for each");
    assert_refused(compile(|| world.barrier()).call(()), "outside the compiled function");
    world.barrier()
}

/// Every way of training gives the weights, and the checkpoint, of one process.
fn training(world: &World, folder: &std::path::Path) -> Result<()> {
    let (expected, batches) = (Net::new(0)?, loader()?);
    let plain = optim::AdamW::new(expected.parameters(), 0.05)?;
    for batch in std::iter::repeat_n(&batches, 2).flatten() {
        let (x, y) = batch?;
        plain.step(expected.loss(&x, &y)?.backward()?.clip_norm(0.5)?)?;
    }
    for stage in [Stage::Whole, Stage::Optimizer, Stage::Gradients] {
        for (compiled, overlapped) in [(false, true), (true, true), (true, false)] {
            let net = Net::new(world.rank() as u64)?;
            let parallel = DataParallel::new(world, &net)?.bucket_bytes(50);
            let parallel = parallel.shard_gradients(stage == Stage::Gradients);
            let make = || match stage {
                Stage::Whole => optim::AdamW::new(net.parameters(), 0.05),
                _ => optim::AdamW::sharded(world, net.parameters(), 0.05, Default::default()),
            };
            let (path, case) = (folder.join("saved.safetensors"), (stage, compiled, overlapped));
            let batches = loader()?.shard(world.rank(), world.size());
            for epoch in 0..2 {
                let optimizer = make()?;
                let checkpoint = Checkpoint::new().with("optimizer", &optimizer).across(world);
                (epoch > 0).then(|| checkpoint.load(&path)).transpose()?;
                let eager = |x: &Tensor, y: &Tensor| {
                    let (loss, count) = (net.loss(x, y)?, x.size(0)?);
                    let gradients = match overlapped {
                        true => parallel.backward(&loss, count)?,
                        false => parallel.average(loss.backward()?, count)?,
                    };
                    let gradients = gradients.clip_norm(0.5)?;
                    let finite = gradients.is_finite()?;
                    optimizer.step_if(gradients, Some(&finite))
                };
                let step = compile(eager);
                for batch in &batches {
                    let (x, y) = batch?;
                    if compiled { step.call((&x, &y)) } else { eager(&x, &y) }?;
                }
                checkpoint.save(&path)?;
            }
            assert_same(&net, &expected, case);
            let alone = optim::AdamW::new(net.parameters(), 0.05)?;
            Checkpoint::new().with("optimizer", &alone).load(&path)?;
            assert_same(&alone, &plain, case);
        }
    }
    Ok(())
}

#[test]
fn without_a_launcher_the_world_is_one_process() -> Result<()> {
    let world = World::init()?;
    assert_eq!((world.rank(), world.size(), world.local_rank()), (0, 1, 0));
    collectives(&world)?;
    training(&world, tempfile::tempdir()?.path())
}

#[cfg(feature = "mpi")]
mod launched {
    use std::path::Path;
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    /// Starts the calling test again on each number of ranks, where it runs `body`. The job must
    /// succeed, or else fail with the message given.
    fn on_ranks(counts: &[usize], failure: Option<&str>, body: fn(&World, &Path) -> Result<()>) {
        if let Some(folder) = std::env::var_os("RUSHLIGHT_TEST_FOLDER") {
            return body(&World::init().unwrap(), folder.as_ref()).unwrap();
        }
        for count in counts {
            let (folder, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
            let output = Command::new("mpirun")
                .args(["--allow-run-as-root", "--oversubscribe", "-n", &count.to_string()])
                .arg(std::env::current_exe().unwrap())
                .args(["--exact", thread.name().unwrap(), "--ignored", "--nocapture"])
                .env("RUSHLIGHT_TEST_FOLDER", folder.path())
                .output()
                .unwrap();
            let said =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert_eq!(output.status.success(), failure.is_none(), "on {count} ranks: {said}");
            assert!(said.contains(failure.unwrap_or("1 passed")), "on {count} ranks: {said}");
        }
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn several_ranks_compute_what_one_would() {
        on_ranks(&[2, 3, 4], None, |world, folder| {
            assert!(world.size() > 1 && world.local_rank() == world.rank());
            collectives(world).and_then(|()| training(world, folder))
        });
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn ranks_may_use_other_parameters_and_draw_other_numbers() {
        on_ranks(&[2], None, |world, _| {
            let weights = [1.0, 1.0, 1.0].map(|x| Variable::parameter(Tensor::new(x)).unwrap());
            let parallel = DataParallel::new(world, &weights.to_vec())?;
            let gradients =
                parallel.backward(&(weights[world.rank()].get() * 4), world.rank() * 2 + 1)?;
            assert_close(gradients.of(&weights[0])?, &[1.0]);
            assert_close(gradients.of(&weights[1])?, &[3.0]);
            assert!(gradients.get(&weights[2]).is_none());

            manual_seed(5)?;
            let draws = world.all_gather(&Tensor::rand(())?)?.to_vec::<f32>()?;
            assert_ne!(draws[0], draws[1]);
            let step =
                compile(|| parallel.backward(&weights[world.rank()].get().exp(), 1).map(drop));
            assert!(step.call(()).unwrap_err().message().contains("leaves some parameters unused"));
            Ok(())
        });
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn sharding_divides_the_optimisers_memory_by_the_ranks() {
        on_ranks(&[4], None, |world, folder| {
            let layer = nn::Linear::new(511, 513)?;
            let parallel = DataParallel::new(world, &layer)?.shard_gradients(true);
            let gradients =
                || parallel.backward(&layer.forward(&Tensor::ones([1, 511])?)?.sum(..)?, 1);
            let (before, whole) = (Device::cpu().memory().in_use, 2 * 4 * layer.parameter_count());
            let optimizer =
                optim::AdamW::sharded(world, layer.parameters(), 0.1, Default::default())?;
            optimizer.step(gradients()?)?;
            let share = (Device::cpu().memory().in_use - before) as f64 / whole as f64;
            assert!((0.24..0.27).contains(&share), "{share}");
            assert_eq!(gradients()?.iter().map(Tensor::numel).sum::<usize>(), 65_536 + 129);

            let plain = optim::SGD::new(layer.parameters(), 0.1)?;
            assert_refused(plain.step(gradients()?), "`sharded`");
            let checkpoint = Checkpoint::new().with("optimizer", &optimizer);
            assert_refused(checkpoint.save(folder.join("x")), "`across`");
            Ok(())
        });
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_different_collective_is_named() {
        let message = "rank 0 is at an all-reduce of f32 [2] on cpu, but rank 2 is at an all-reduce of f32 [3]";
        on_ranks(&[3], Some(message), |world, _| {
            world.all_reduce(&Tensor::zeros([2 + world.rank() / 2])?, Reduce::Sum).map(drop)
        });
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_different_model_is_named() {
        on_ranks(
            &[2],
            Some("rank 1 is at the model's trainable f32 [4, 2] called weight"),
            |world, _| DataParallel::new(world, &nn::Linear::new(2, 3 + world.rank())?).map(drop),
        );
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_rank_that_ends_early_is_named() {
        on_ranks(&[2], Some("rank 1 is at the end of its program"), |world, _| {
            if world.rank() == 0 { world.barrier() } else { Ok(()) }
        });
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_rank_that_hangs_times_out() {
        on_ranks(&[2], Some("has not answered in 1s"), |world, _| {
            world.set_timeout(Duration::from_secs(1));
            std::thread::sleep(Duration::from_secs(60 * world.rank() as u64));
            world.barrier()
        });
    }
}
