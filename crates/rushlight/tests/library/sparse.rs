//! Sparse products, bags, and gradients that touch only the rows that were looked up.

use rushlight::autograd::{GradOptions, grad};
use rushlight::func::vmap;
use rushlight::nn::{BagMode, BagOptions};
use rushlight::optim::{AdagradOptions, Elementwise, Rule, SGDOptions, SparseAdamOptions};
use rushlight::prelude::*;
use rushlight::{Gradients, SparseTensor};

use crate::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient, on_each_device};

fn random_indices(count: usize, shape: [usize; 2]) -> Result<Tensor> {
    let [rows, columns] = shape.map(|size| Tensor::randint(0, size as i64, count));
    Tensor::stack(&[rows?, columns?], 0)
}

#[test]
fn a_sparse_product_and_its_gradients_are_those_of_the_dense_one() -> Result<()> {
    on_each_device(|| {
        manual_seed(0)?;
        // Widths round each size of vector and block, and enough entries to share among threads.
        let cases =
            [(5, 1), (40, 7), (40, 16), (300, 33), (300, 64), (2500, 83), (2500, 250), (0, 4)];
        for (count, width) in cases {
            // Whole numbers add up exactly, in any order.
            let whole = |shape: &[usize]| (Tensor::randn(shape)? * 3.0).round().with_grad();
            let (values, dense, weights) =
                (whole(&[count])?, whole(&[width, 29])?, whole(&[37, width])?);
            let unsorted = SparseTensor::coo(&random_indices(count, [37, 29])?, &values, [37, 29])?;
            let expected = unsorted.to_dense()?.mm(&dense.t()?)? * &weights;
            for matrix in [unsorted.coalesce()?, unsorted.t().t()] {
                let found = matrix.mm(&dense.t()?)? * &weights;
                assert_same(&found, &expected);
                assert_same(&gradient(&found, &values)?, &gradient(&expected, &values)?);
                assert_same(&gradient(&found, &dense)?, &gradient(&expected, &dense)?);
            }
        }
        Ok(())
    })
}

#[test]
fn sparse_products_and_bags_have_second_gradients() -> Result<()> {
    manual_seed(1)?;
    let (values, dense) = (Tensor::randn_as(4, DType::F64)?, Tensor::randn_as([3, 2], DType::F64)?);
    let (offsets, columns) = (tensor![0, 3, 3, 4], tensor![2, 0, 2, 1]);
    gradcheck_twice(&[&values, &dense], |x| {
        SparseTensor::csr(&offsets, &columns, &x[0], [3, 3])?.mm(&x[1])
    })?;
    for mode in [BagMode::Sum, BagMode::Mean, BagMode::Max] {
        let options = BagOptions::default().mode(mode).offsets(&offsets);
        gradcheck_twice(&[&dense], |x| columns.embedding_bag(&x[0], options.clone()))?;
    }
    Ok(())
}

#[test]
fn entries_and_offsets_that_do_not_fit_are_refused() -> Result<()> {
    let (values, table) = (tensor![1.0, 2.0], Tensor::ones([3, 2])?);
    let (outside, too_few) = (tensor![[0, 2], [0, 0]], tensor![[0], [0]]);
    assert_refused(SparseTensor::coo(&outside, &values, [2, 3]), "outside the matrix");
    assert_refused(SparseTensor::coo(&too_few, &values, [2, 3]), "1 values, not [2]");
    let (short, columns) = (tensor![0, 1, 1], tensor![0, 0]);
    assert_refused(SparseTensor::csr(&short, &columns, &values, [2, 3]), "outside");
    for offsets in [tensor![1, 2], tensor![0, 2, 1], tensor![0, 3]] {
        let options = BagOptions::default().offsets(&offsets);
        assert_refused(tensor![0, 1].embedding_bag(&table, options), "offsets must start at 0");
    }
    assert_refused(tensor![[0, 3]].embedding_bag(&table, BagOptions::default()), "out of range");
    Ok(())
}

const ROWS: usize = 10_000;

/// A loss of two lookups, in which rows repeat.
fn loss(table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let bags = ids.reshape([2, -1])?.embedding_bag(table, BagOptions::default())?;
    ids.embedding(table, Some(7))?.sin().sum(..)?.try_add(bags.square().sum(..)?)
}

/// The table after three steps, whose gradients are `whole` or else kept in rows.
fn trained(rule: impl Rule + Sync, whole: bool, compiled: bool) -> Result<Tensor> {
    manual_seed(2)?;
    let table = Variable::parameter(Tensor::randn([ROWS, 8])?)?;
    let optimizer = Elementwise::with([table.clone()], 0.1, rule)?;
    let step = |ids: &Tensor, taken: &Tensor| {
        let backward = |ids: &Tensor| {
            loss(&(if whole { table.get() * 1.0 } else { table.get() }), ids)?.backward()
        };
        let mut gradients = backward(ids)?;
        gradients.accumulate(backward(&(ids + 1))?)?;
        optimizer.step_if(gradients.clip_norm(2.0)?, Some(taken))
    };
    let plan = compile(step);
    for taken in [true, false, true] {
        let (ids, taken) = (Tensor::randint(0, 12, 20)?, Tensor::new(taken));
        if compiled { plan.call((&ids, &taken))? } else { step(&ids, &taken)? }
    }
    Ok(table.get().narrow(0, 0, 20)?.detach())
}

#[test]
fn steps_by_rows_give_what_whole_gradients_do() -> Result<()> {
    fn check(rule: impl Rule + Copy + Sync) -> Result<()> {
        let expected = trained(rule, true, false)?;
        assert_same(&trained(rule, false, false)?, &expected);
        assert_same(&trained(rule, false, true)?, &expected);
        Ok(())
    }
    check(SGDOptions::default())?;
    check(SGDOptions::default().momentum(0.9).weight_decay(0.1))?;
    check(AdagradOptions::default())?;
    check(SparseAdamOptions::default())?;
    check(optim::AdamWOptions::default())
}

#[test]
fn a_gradient_in_rows_reads_as_the_whole_one() -> Result<()> {
    let (table, ids) = (Variable::parameter(Tensor::randn([ROWS, 8])?)?, tensor![3, 9, 3, 7]);
    let whole = gradient(&loss(&table.get(), &ids)?, &table.get())?;
    let rows = || loss(&table.get(), &ids)?.backward();
    let expect = |gradients: Gradients, factor: f64| {
        assert!(gradients.of(&table).unwrap().allclose(&(&whole * factor)).unwrap());
        assert!(gradients.iter().all(|gradient| gradient.shape() == [ROWS, 8]));
        gradients
    };
    let norm = whole.norm(2.0, ..)?.item::<f64>()?;
    assert_close(&rows()?.norm(2.0)?, &[norm]);
    // Reading the whole gradient must not leave a copy that a clip misses.
    _ = expect(expect(rows()?, 1.0).clip_norm(norm / 2.0)?, 0.5);
    _ = expect(expect(rows()?, 1.0).only([&table]).clip_norm(norm / 4.0)?, 0.25);
    _ = expect(rows()?.map(|gradient| Ok(gradient * 3.0))?, 3.0);
    let mut both = rows()?;
    both.accumulate(rows()?.map(|gradient| Ok(gradient.clone()))?)?;
    let mut both = expect(both, 2.0);
    both.set(&table, whole.clone())?;
    _ = expect(both, 1.0);
    Ok(())
}

#[test]
fn sparse_adam_leaves_the_rows_that_were_not_looked_up() -> Result<()> {
    let table = Variable::parameter(Tensor::zeros([3, 1])?)?;
    let optimizer = optim::SparseAdam::new([table.clone()], 0.1)?;
    for row in [0, 1] {
        optimizer.step(tensor![row].embedding(&table.get(), None)?.sum(..)?.backward()?)?;
    }
    // The second row's first step has the corrections of the table's second.
    let second = -0.1 * (1.0 - 0.999f64.powi(2)).sqrt() / 0.19 * 0.1 / 0.001f64.sqrt();
    assert_close(&table.get(), &[-0.1, second, 0.0]);
    Ok(())
}

#[test]
fn a_step_on_a_few_rows_of_a_large_table_allocates_no_table() -> Result<()> {
    let table = nn::Embedding::new(200_000, 4)?;
    let optimizer = optim::Adagrad::new(table.parameters(), 0.1)?;
    let ids = Tensor::randint(0, 200_000, 64)?;
    let loss = || table.forward(&ids)?.square().sum(..);
    let step = |gradients: Gradients| optimizer.step(gradients.clip_norm(1.0)?);
    let whole_step = compile(|| step(loss()?.backward()?));
    let (compiled_loss, compiled_gradients) = (compile(loss), compile(|| loss()?.backward()));
    // A pool holds all that is allocated in it, and this one is a tenth of the table.
    let pool = rushlight::Pool::new(Box::leak(Box::new_uninit_slice(320_000)));
    for _ in 0..2 {
        pool.scope(|| step(loss()?.backward()?))?;
        pool.scope(|| whole_step.call(()))?;
        pool.scope(|| step(compiled_loss.call(())?.backward()?))?;
        pool.scope(|| step(compiled_gradients.call(())?))?;
    }
    let whole = || loss()?.backward()?.of(&table.weight).cloned();
    assert_eq!(pool.scope(whole).unwrap_err().kind(), rushlight::ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn gradients_in_rows_cross_compile_and_vmap() -> Result<()> {
    manual_seed(3)?;
    let table = Variable::parameter(Tensor::randn([ROWS, 8])?)?;
    let forward = |ids: &Tensor| loss(&table.get(), ids);
    let backward = |ids: &Tensor| forward(ids)?.backward();
    let (compiled_forward, compiled_backward) = (compile(forward), compile(backward));
    let read = compile(|gradients: Gradients| gradients.of(&table).cloned());
    let used_rows = |gradient: &Tensor| gradient.narrow(-2, 0, 16).unwrap();
    for len in [4, 20, 4] {
        let ids = Tensor::randint(0, 12, len)?;
        let expected = used_rows(&gradient(&forward(&ids)?, &table.get())?);
        for found in [compiled_forward.call(&ids)?.backward()?, compiled_backward.call(&ids)?] {
            assert_same(&used_rows(found.of(&table)?), &expected);
            assert_same(&used_rows(&read.call(found)?), &expected);
        }
        let batch = Tensor::stack(&[ids.flip(0)?, ids], 0)?;
        let each = vmap(backward).call(&batch)?;
        assert_same(&used_rows(each.of(&table)?).select(0, 1)?, &expected);
        let each = vmap(|ids: &Tensor| compiled_backward.call(ids)).call(&batch)?;
        assert_same(&used_rows(each.of(&table)?).select(0, 1)?, &expected);
    }
    assert_eq!(read.plan_count(), 1);

    let ids = tensor![3, 9, 3, 7];
    let second = |loss: Tensor| {
        let options = GradOptions::default().create_graph(true);
        gradient(&grad(&[&loss], &[&table], options)?[0].square(), &table.get())
    };
    assert_same(
        &used_rows(&second(compiled_forward.call(&ids)?)?),
        &used_rows(&second(forward(&ids)?)?),
    );
    Ok(())
}
