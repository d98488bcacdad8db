//! The named ops that work row by row. Even seeds give the forward, and odd ones the backward.

use rushlight_kernel::named::Norm;
use rushlight_kernel::{Backend, DType, Named};

use super::{Noisy, elements, float_dtype, named_case, saved, shifted_logsumexp, statistic};
use crate::array::Array;
use crate::case::family;
use crate::draw::{Draw, Values};
use crate::{Options, Report};

/// Rows that are short or long, and now and then far from zero.
fn matrix(draw: &mut Draw) -> (Array, [usize; 2]) {
    let most = draw.pick(&[[2000, 40], [150, 800], [4, 30_000]]);
    let shape = [draw.scaled(9, most[0]), draw.scaled(70, most[1])];
    let (dtype, layout) = (float_dtype(draw), draw.distinct_view(&shape));
    let (centre, spread) = draw.pick(&[(0.0, 2.0), (0.0, 2.0), (0.0, 30.0), (1000.0, 8.0)]);
    (Array::filled(dtype, layout, || (centre + spread * draw.signed()).into()), shape)
}

/// Layer and RMS normalisation, and their gradients.
pub fn norm(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (input, shape @ [rows, cols]) = matrix(draw);
        let dtype = input.spec.dtype;
        let norm = Norm { centered: !draw.one_in(3), eps: draw.pick(&[1e-5, 1e-6, 0.1]) };
        let [weight, bias] = [0; 2].map(|_| draw.array(dtype, &[cols], Values::Moderate));
        let (x, w, b) = (elements(&input), elements(&weight), elements(&bias));
        let average = |terms: &mut dyn Iterator<Item = Noisy>| {
            terms.sum::<Noisy>() / Noisy::exact(cols as f64)
        };
        let centre = |terms: &mut dyn Iterator<Item = Noisy>| match norm.centered {
            true => average(terms),
            false => Noisy::exact(0.0),
        };
        let mean: Vec<_> = x.chunks(cols).map(|row| centre(&mut row.iter().copied())).collect();
        let rstd = x.chunks(cols).zip(&mean).map(|(row, &mean)| {
            let variance = average(&mut row.iter().map(|&x| (x - mean) * (x - mean)));
            Noisy::exact(1.0) / (variance + Noisy::exact(norm.eps)).sqrt()
        });
        let rstd: Vec<_> = rstd.collect();
        let normalised = |mean: &[Noisy], rstd: &[Noisy]| -> Vec<Noisy> {
            (0..x.len()).map(|at| (x[at] - mean[at / cols]) * rstd[at / cols]).collect()
        };
        let (output, per_row) = (draw.output(dtype, &shape), statistic(dtype, &[rows]));
        if draw.seed % 2 == 0 {
            let y = normalised(&mean, &rstd).into_iter().enumerate();
            let y = y.map(|(at, x)| x * w[at % cols] + b[at % cols]).collect();
            let results = vec![(output, y), (per_row.clone(), mean), (per_row, rstd)];
            return named_case(Named::Norm(norm), vec![input, weight, bias], results);
        }

        let grad = draw.combinable(dtype, &shape, Values::Moderate);
        let ((means, mean), (rstds, rstd)) = (saved(&per_row, &mean), saved(&per_row, &rstd));
        let (g, unit) = (elements(&grad), normalised(&mean, &rstd));
        let mut dx = Vec::new();
        for (row, (g, unit)) in g.chunks(cols).zip(unit.chunks(cols)).enumerate() {
            let level = centre(&mut (0..cols).map(|c| g[c] * w[c]));
            let along = average(&mut (0..cols).map(|c| g[c] * w[c] * unit[c]));
            dx.extend((0..cols).map(|c| (g[c] * w[c] - level - unit[c] * along) * rstd[row]));
        }
        let column = |c: usize| (c..g.len()).step_by(cols);
        let dweight = (0..cols).map(|c| column(c).map(|at| g[at] * unit[at]).sum()).collect();
        let dbias = (0..cols).map(|c| column(c).map(|at| g[at]).sum()).collect();
        let per_column = draw.output(dtype, &[cols]);
        let results = vec![(output, dx), (per_column.clone(), dweight), (per_column, dbias)];
        named_case(Named::NormBackward(norm), vec![grad, input, weight, means, rstds], results)
    })
}

/// Softmax and its logarithm, with masked and NaN elements, and their gradients.
pub fn softmax(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (mut input, shape @ [_, cols]) = matrix(draw);
        let (dtype, log, forward) = (input.spec.dtype, draw.one_in(2), draw.seed % 2 == 0);
        if draw.one_in(3) {
            input.stored.iter_mut().step_by(3).for_each(|x| *x = f64::NEG_INFINITY.into());
        }
        if forward && draw.one_in(6) {
            input.stored[input.spec.layout.offset] = f64::NAN.into();
        }
        let mut y = Vec::new();
        for row in elements(&input).chunks(cols) {
            let (most, rest) = shifted_logsumexp(row);
            y.extend(row.iter().map(|&x| x - most - rest).map(|y| if log { y } else { y.exp() }));
        }
        let output = draw.output(dtype, &shape);
        if forward {
            return named_case(Named::Softmax { log }, vec![input], vec![(output, y)]);
        }

        let grad = draw.combinable(dtype, &shape, Values::Moderate);
        let result = saved(&input.spec, &y).0;
        let mut dx = Vec::new();
        for (g, y) in elements(&grad).chunks(cols).zip(elements(&result).chunks(cols)) {
            let total: Noisy = (0..cols).map(|c| if log { g[c] } else { g[c] * y[c] }).sum();
            let each =
                |c: usize| if log { g[c] - y[c].exp() * total } else { y[c] * (g[c] - total) };
            dx.extend((0..cols).map(each));
        }
        named_case(Named::SoftmaxBackward { log }, vec![grad, result], vec![(output, dx)])
    })
}

/// Cross-entropy with ignored rows, and its gradient.
pub fn cross_entropy(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (logits, shape @ [rows, cols]) = matrix(draw);
        let (dtype, ignore_index) = (logits.spec.dtype, draw.pick(&[-100, -100, 0]));
        let mut target = draw.indices(&[rows], cols);
        target.stored.iter_mut().filter(|_| draw.one_in(5)).for_each(|x| *x = ignore_index.into());
        let classes = target.values().into_iter().map(|class| class.to_i64());
        let classes: Vec<_> = classes.map(|c| (c != ignore_index).then_some(c as usize)).collect();
        let x = elements(&logits);
        let totals = x.chunks(cols).map(shifted_logsumexp).map(|(most, rest)| most + rest);
        let (totals, per_row) = (totals.collect::<Vec<_>>(), statistic(dtype, &[rows]));
        if draw.seed % 2 == 0 {
            let loss = |row: usize| classes[row].map(|class| totals[row] - x[row * cols + class]);
            let loss = (0..rows).map(|row| loss(row).unwrap_or_default()).collect();
            let results = vec![(per_row.clone(), loss), (per_row, totals)];
            return named_case(Named::CrossEntropy { ignore_index }, vec![logits, target], results);
        }

        // The gradient of a mean is one number, broadcast.
        let count = draw.pick(&[1, rows]);
        let grad = draw.array(DType::widened(dtype), &[count], Values::Moderate).expand(&[rows]);
        let (g, (logsumexp, totals)) = (elements(&grad), saved(&per_row, &totals));
        let each = |at: usize| {
            let hit = Noisy::exact(f64::from(classes[at / cols]? == at % cols));
            Some(((x[at] - totals[at / cols]).exp() - hit) * g[at / cols])
        };
        let dx = (0..x.len()).map(|at| each(at).unwrap_or_default()).collect();
        let (inputs, output) = (vec![grad, logits, target, logsumexp], draw.output(dtype, &shape));
        named_case(Named::CrossEntropyBackward { ignore_index }, inputs, vec![(output, dx)])
    })
}
