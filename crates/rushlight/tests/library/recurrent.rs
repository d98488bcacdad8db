//! Recurrent layers and their cells.

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::nn::RNNOptions;
use rushlight::prelude::*;

use super::{assert_refused, assert_same, gradcheck_twice, on_each_device};

type Run = Box<dyn Fn(&[Tensor]) -> Result<Tensor>>;

/// Each kind of layer in f64: its parameters, and all its outputs from an input and two states.
fn each_kind(options: RNNOptions) -> Result<Vec<(Vec<Variable>, Run)>> {
    fn kind<M: Module + 'static>(
        layer: M,
        run: fn(&M, &[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<(Vec<Variable>, Run)> {
        layer.to(DType::F64)?;
        let parameters = layer.parameters();
        let joined = move |x: &[Tensor]| {
            let flat: Result<Vec<_>> = run(&layer, x)?.iter().map(|y| y.flatten(0, -1)).collect();
            Tensor::cat(&flat?, 0)
        };
        Ok((parameters, Box::new(joined)))
    }
    let plain =
        |it: &nn::RNN, x: &[Tensor]| it.forward(&x[0], Some(&x[1])).map(|(y, h)| vec![y, h]);
    Ok(vec![
        kind(nn::RNN::with(2, 2, options)?, plain)?,
        kind(nn::RNN::with(2, 2, options.relu(true))?, plain)?,
        kind(nn::GRU::with(2, 2, options)?, |it, x| {
            it.forward(&x[0], Some(&x[1])).map(|(y, h)| vec![y, h])
        })?,
        kind(nn::LSTM::with(2, 2, options)?, |it, x| {
            it.forward(&x[0], Some((&x[1], &x[2]))).map(|(y, (h, c))| vec![y, h, c])
        })?,
    ])
}

fn inputs(states: usize, batch: usize) -> Result<Vec<Tensor>> {
    [3, states, states].iter().map(|&len| Tensor::randn_as([len, batch, 2], DType::F64)).collect()
}

#[test]
fn each_kind_has_first_and_second_derivatives() -> Result<()> {
    on_each_device(|| {
        manual_seed(0)?;
        let x = inputs(2, 1)?;
        let kinds = each_kind(RNNOptions::default().bidirectional(true))?;
        kinds.iter().try_for_each(|(_, run)| gradcheck_twice(&[&x[0], &x[1], &x[2]], run))
    })
}

/// Recording the backward makes it go step by step through the forward's own gradients.
#[test]
fn the_fast_backward_agrees_with_the_derived_one_eager_and_compiled() -> Result<()> {
    manual_seed(0)?;
    let x = inputs(4, 3)?;
    for (parameters, run) in each_kind(RNNOptions::default().num_layers(2).bidirectional(true))? {
        let sources: Vec<_> = parameters.iter().map(|p| p as &dyn Source).collect();
        let gradients = |x: &[Tensor], derived| {
            let options = GradOptions::default().create_graph(derived);
            grad(&[&run(x)?.sin().sum(..)?], &sources, options)
        };
        let compiled = compile(|x: &[Tensor]| gradients(x, false)).call(&x)?;
        for ((fast, compiled), derived) in
            gradients(&x, false)?.iter().zip(&compiled).zip(gradients(&x, true)?)
        {
            assert_same(fast, &derived);
            assert_same(compiled, &derived);
        }
    }
    Ok(())
}

type Padded = Box<dyn Fn(&Tensor, Option<&Tensor>, &Tensor) -> Result<Vec<Tensor>>>;

/// Each kind of layer on the current device: its parameters, and all its outputs from an input, any
/// lengths, and one tensor for all of its states.
fn each_padded(width: usize, options: RNNOptions) -> Result<Vec<(Vec<Variable>, Padded)>> {
    manual_seed(1)?;
    let (rnn, gru) = (nn::RNN::with(3, width, options)?, nn::GRU::with(3, width, options)?);
    let lstm = nn::LSTM::with(3, width, options)?;
    let parameters = [rnn.parameters(), gru.parameters(), lstm.parameters()];
    let runs: [Padded; 3] = [
        Box::new(move |x, n, h| {
            let all =
                n.map_or_else(|| rnn.forward(x, Some(h)), |n| rnn.forward_padded(x, n, Some(h)));
            all.map(|(y, h)| vec![y, h])
        }),
        Box::new(move |x, n, h| {
            let all =
                n.map_or_else(|| gru.forward(x, Some(h)), |n| gru.forward_padded(x, n, Some(h)));
            all.map(|(y, h)| vec![y, h])
        }),
        Box::new(move |x, n, h| {
            let both = Some((h, h));
            let all = n.map_or_else(|| lstm.forward(x, both), |n| lstm.forward_padded(x, n, both));
            all.map(|(y, (h, c))| vec![y, h, c])
        }),
    ];
    Ok(parameters.into_iter().zip(runs).collect())
}

/// The results, and then the gradients of a loss that all of them feed.
fn with_gradients(
    results: Vec<Tensor>,
    inputs: [&Tensor; 2],
    parameters: &[Variable],
) -> Result<Vec<Tensor>> {
    let losses = results.iter().map(|y| y.sin().sum(..)).collect::<Result<Vec<_>>>()?;
    let mut sources: Vec<&dyn Source> = vec![inputs[0], inputs[1]];
    sources.extend(parameters.iter().map(|p| p as &dyn Source));
    let gradients =
        grad(&[&Tensor::stack(&losses, 0)?.sum(..)?], &sources, GradOptions::default())?;
    Ok([results, gradients].concat())
}

/// In f64 the CPU goes step by step. The sizes fall either side of its strips, bands and blocks.
#[test]
fn the_fused_steps_agree_with_single_ones_eager_and_compiled() -> Result<()> {
    manual_seed(0)?;
    for (steps, batch, width, padded) in [(4, 1, 1, false), (5, 53, 17, true), (4, 7, 150, false)] {
        let options = RNNOptions::default().bidirectional(true).bias(width > 1);
        let lengths = padded.then(|| Tensor::arange(batch)?.remainder(steps + 1)).transpose()?;
        let (x, h) = (Tensor::randn([steps, batch, 3])?, Tensor::randn([2, batch, width])?);
        for (parameters, run) in each_padded(width, options)? {
            let all = |x: &Tensor, h: &Tensor| {
                let (x, h) = (x.with_grad()?, h.with_grad()?);
                with_gradients(run(&x, lengths.as_ref(), &h)?, [&x, &h], &parameters)
            };
            let (eager, compiled) = (all(&x, &h)?, compile(all).call((&x, &h))?);
            parameters.to(DType::F64)?;
            let exact = all(&x.to(DType::F64)?, &h.to(DType::F64)?)?;
            for (found, exact) in eager.iter().chain(&compiled).zip(exact.iter().cycle()) {
                let error = (found - exact).abs().amax(..)? / exact.abs().amax(..)?;
                assert!(error.item::<f64>()? < 1e-5, "{error} for {:?}", exact.shape());
            }
        }
    }
    Ok(())
}

#[test]
fn a_padded_batch_gives_what_each_sequence_does_alone() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let (lengths, options) =
            ([2, 5, 1], RNNOptions::default().num_layers(2).bidirectional(true));
        let given = tensor![2i64, 5, 1];
        let padding = Tensor::arange(5)?.reshape([5, 1, 1])?.ge(given.unsqueeze(1)?)?;
        let x = Tensor::randn([5, 3, 3])?.masked_fill(&padding, f64::NAN)?.with_grad()?;
        let h = Tensor::randn([4, 3, 2])?.with_grad()?;
        for (parameters, run) in each_padded(2, options)? {
            let alone = |(row, &length): (usize, &usize)| {
                let x = x.narrow(0, 0, length)?.select(1, row)?;
                let mut all = run(&x, None, &h.select(1, row)?)?;
                all[0] = Tensor::cat(&[&all[0], &Tensor::zeros([5 - length, 4])?], 0)?;
                Ok(all)
            };
            let each = lengths.iter().enumerate().map(alone).collect::<Result<Vec<_>>>()?;
            let stacked = |i| Tensor::stack(&each.iter().map(|all| &all[i]).collect::<Vec<_>>(), 1);
            let expected = (0..each[0].len()).map(stacked).collect::<Result<_>>()?;
            let expected = with_gradients(expected, [&x, &h], &parameters)?;
            let found = with_gradients(run(&x, Some(&given), &h)?, [&x, &h], &parameters)?;
            found.iter().zip(&expected).for_each(|(found, expected)| assert_same(found, expected));
        }
        Ok(())
    })
}

#[test]
fn an_lstm_follows_its_equations_and_its_cell() -> Result<()> {
    manual_seed(0)?;
    let (lstm, cell) = (nn::LSTM::new(3, 4)?, nn::LSTMCell::new(3, 4)?);
    let own = lstm.parameters().iter().map(Variable::get).collect::<Vec<_>>();
    cell.parameters().iter().zip(&own).try_for_each(|(parameter, value)| parameter.set(value))?;
    let x = Tensor::randn([5, 2, 3])?;
    let (outputs, (_, last)) = lstm.forward(&x, None)?;
    let (mut h, mut c) = (Tensor::zeros([2, 4])?, Tensor::zeros([2, 4])?);
    for step in 0..5 {
        let x = x.select(0, step)?;
        let (stepped, _) = cell.forward(&x, Some((&h, &c)))?;
        let gates = x.linear(&own[0], Some(&own[2]))? + h.linear(&own[1], Some(&own[3]))?;
        let gate = |number: usize| gates.narrow(1, 4 * number, 4);
        c = gate(1)?.sigmoid() * c + gate(0)?.sigmoid() * gate(2)?.tanh();
        h = gate(3)?.sigmoid() * c.tanh();
        assert_same(&outputs.select(0, step)?, &h);
        assert_same(&stepped, &h);
    }
    assert_same(&last.squeeze(0)?, &c);
    Ok(())
}

#[test]
fn dropout_falls_between_layers_and_only_while_training() -> Result<()> {
    let gru = nn::GRU::with(2, 3, RNNOptions::default().num_layers(2).dropout(1.0))?;
    let run = |x: f64| gru.forward(&Tensor::full([4, 2], x)?, None)?.0.to_vec::<f32>();
    assert_eq!(run(1.0)?, run(-1.0)?);
    assert!(run(1.0)?.iter().all(|&y| y != 0.0));
    gru.eval()?;
    assert_ne!(run(1.0)?, run(-1.0)?);
    Ok(())
}

#[test]
fn autocast_runs_the_steps_in_half_and_gives_f32_gradients() -> Result<()> {
    manual_seed(0)?;
    let (lstm, x) = (nn::LSTM::new(3, 4)?, Tensor::randn([6, 2, 3])?);
    let half = rushlight::autocast(DType::BF16, || lstm.forward(&x, None))?.0;
    assert_eq!(half.dtype(), DType::BF16);
    assert!((&half - lstm.forward(&x, None)?.0).abs().amax(..)?.item::<f32>()? < 0.02);
    assert_eq!(half.sum(..)?.backward()?.of(&lstm.weights()[0].weight_hh)?.dtype(), DType::F32);
    Ok(())
}

#[test]
fn weights_have_pytorchs_names_and_misfits_are_explained() -> Result<()> {
    let options = RNNOptions::default().num_layers(2).bidirectional(true).batch_first(true);
    let gru = nn::GRU::with(3, 4, options)?;
    let state = gru.state();
    assert_eq!((&*state[12].0, state[12].1.shape()), ("weight_ih_l1_reverse", vec![12, 8]));
    assert_eq!(nn::GRUCell::new(3, 4)?.state()[3].0, "bias_hh");

    let x = Tensor::zeros([2, 5, 3])?;
    assert_refused(gru.forward(&x.transpose(1, 2)?, None), "expected [batch, steps, 3]");
    assert_refused(gru.forward(&x, Some(&Tensor::zeros([2, 4, 4])?)), "a state of [4, 2, 4]");
    assert_refused(gru.forward(&x.narrow(1, 0, 0)?, None), "no steps");
    assert_refused(gru.forward_padded(&x, &tensor![5i64], None), "each of 2 sequences");
    assert_refused(gru.forward_padded(&x, &tensor![5i64, 6], None), "out of range");
    assert_refused(gru.forward_padded(&x, &tensor![-1i64, 5], None), "out of range");
    assert_refused(nn::LSTMCell::with(3, 4, options), "one layer");
    Ok(())
}
