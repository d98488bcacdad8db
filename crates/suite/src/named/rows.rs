//! The row kernel's formulas. Even seeds give the forward, and odd ones the backward.

use rushlight_kernel::row::{Formula, Norm};
use rushlight_kernel::{Backend, DType};

use super::row_ends::Operand;
use super::{Noisy, elements, float_dtype, saved, shifted_logsumexp, statistic};
use crate::array::Array;
use crate::case::family;
use crate::draw::{Draw, Values};
use crate::{Options, Report};

/// Rows that are short or long, under up to three leading dimensions, and now and then far from
/// zero. With them, those dimensions and the number of columns.
fn rows(draw: &mut Draw) -> (Array, Vec<usize>, usize) {
    let most = draw.pick(&[[2000, 40], [150, 800], [4, 30_000]]);
    let rows = draw.scaled(9, most[0]);
    let cols = draw.scaled(70, most[1]);
    let leading = match draw.between(0, 11) {
        0 => vec![],
        1 | 2 => vec![3, rows.div_ceil(3)],
        3 => vec![rows.div_ceil(4), 2, 2],
        _ => vec![rows],
    };
    let dtype = float_dtype(draw);
    let layout = draw.distinct_view(&[&leading[..], &[cols]].concat());
    let (centre, spread) = draw.pick(&[(0.0, 2.0), (0.0, 2.0), (0.0, 30.0), (1000.0, 8.0)]);
    (Array::filled(dtype, layout, || (centre + spread * draw.signed()).into()), leading, cols)
}

/// The input of a forward, which a prologue may make; or as it is, that of a backward.
fn input(draw: &mut Draw, array: Array) -> (Array, Operand) {
    if draw.seed.is_multiple_of(2) {
        let operand = Operand::new(draw, array);
        return (operand.array.clone(), operand);
    }
    let grad = draw.combinable(array.spec.dtype, array.shape(), Values::Moderate);
    (array, Operand::new(draw, grad))
}

/// Layer and RMS normalisation, and their gradients, some with a weight for each batch of rows.
pub fn norm(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (array, leading, cols) = rows(draw);
        let (input, first) = input(draw, array);
        let dtype = input.spec.dtype;
        let shape = input.shape().to_vec();
        let norm = Norm { centered: !draw.one_in(3), eps: draw.pick(&[1e-5, 1e-6, 0.1]) };
        let batch = if draw.one_in(4) { draw.between(0, leading.len()) } else { 0 };
        let vector = [&leading[..batch], &[cols]].concat();
        let [weight, bias] = [0; 2].map(|_| draw.array(dtype, &vector, Values::Moderate));
        let x = elements(&input);
        let w = elements(&weight);
        let b = elements(&bias);
        // The elements in a batch, and the place in a vector that goes with an element.
        let each = x.len() / (w.len() / cols);
        let place = |at: usize| at / each * cols + at % cols;

        let average = |terms: &mut dyn Iterator<Item = Noisy>| {
            terms.sum::<Noisy>() / Noisy::exact(cols as f64)
        };
        let centre = |terms: &mut dyn Iterator<Item = Noisy>| {
            if norm.centered { average(terms) } else { Noisy::exact(0.0) }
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
        let output = draw.output(dtype, &shape);
        let per_row = statistic(dtype, &leading);
        let case = |draw: &mut Draw, formula: Formula, mut others: Vec<_>, mut results: Vec<_>| {
            others.truncate(formula.operands().len() - 1);
            results.truncate(formula.results().len());
            first.clone().case(draw, formula, others, results)
        };
        if draw.seed % 2 == 0 {
            let shift = |at: usize| if norm.centered { b[place(at)] } else { Noisy::exact(0.0) };
            let y = normalised(&mean, &rstd).into_iter().enumerate();
            let y = y.map(|(at, x)| x * w[place(at)] + shift(at)).collect();
            let results = vec![(output, y), (per_row.clone(), rstd), (per_row, mean)];
            return case(draw, Formula::Norm(norm), vec![weight, bias], results);
        }

        let ((means, mean), (rstds, rstd)) = (saved(&per_row, &mean), saved(&per_row, &rstd));
        let g = elements(&first.array);
        let unit = normalised(&mean, &rstd);
        let scaled = |at: usize| g[at] * w[place(at)];
        let mut dx = Vec::new();
        for (row, &rstd) in rstd.iter().enumerate() {
            let row = row * cols..(row + 1) * cols;
            let level = centre(&mut row.clone().map(scaled));
            let along = average(&mut row.clone().map(|at| scaled(at) * unit[at]));
            dx.extend(row.map(|at| (scaled(at) - level - unit[at] * along) * rstd));
        }
        let column = |c: usize| (c / cols * each + c % cols..(c / cols + 1) * each).step_by(cols);
        let dweight = (0..w.len()).map(|c| column(c).map(|at| g[at] * unit[at]).sum()).collect();
        let dbias = (0..w.len()).map(|c| column(c).map(|at| g[at]).sum()).collect();
        let per_column = draw.output(dtype, &vector);
        let results = vec![(output, dx), (per_column.clone(), dweight), (per_column, dbias)];
        case(draw, Formula::NormBackward(norm), vec![input, weight, rstds, means], results)
    })
}

/// Softmax and its logarithm, with masked and NaN elements, and their gradients.
pub fn softmax(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (mut array, _, cols) = rows(draw);
        let dtype = array.spec.dtype;
        let log = draw.one_in(2);
        let forward = draw.seed % 2 == 0;
        if draw.one_in(3) {
            array.stored.iter_mut().step_by(3).for_each(|x| *x = f64::NEG_INFINITY.into());
        }
        if forward && draw.one_in(6) {
            array.stored[array.spec.layout.offset] = f64::NAN.into();
        }
        let (input, first) = input(draw, array);
        let mut y = Vec::new();
        for row in elements(&input).chunks(cols) {
            let (most, rest) = shifted_logsumexp(row);
            y.extend(row.iter().map(|&x| x - most - rest).map(|y| if log { y } else { y.exp() }));
        }
        let output = draw.output(dtype, input.shape());
        if forward {
            return first.case(draw, Formula::Softmax { log }, vec![], vec![(output, y)]);
        }

        let result = saved(&input.spec, &y).0;
        let mut dx = Vec::new();
        for (g, y) in elements(&first.array).chunks(cols).zip(elements(&result).chunks(cols)) {
            let total: Noisy = (0..cols).map(|c| if log { g[c] } else { g[c] * y[c] }).sum();
            let each =
                |c: usize| if log { g[c] - y[c].exp() * total } else { y[c] * (g[c] - total) };
            dx.extend((0..cols).map(each));
        }
        first.case(draw, Formula::SoftmaxBackward { log }, vec![result], vec![(output, dx)])
    })
}

/// Cross-entropy with ignored rows, and its gradient.
pub fn cross_entropy(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (array, leading, cols) = rows(draw);
        let logits = Operand::new(draw, array);
        let dtype = logits.array.spec.dtype;
        let ignore_index = draw.pick(&[-100, -100, 0]);
        let mut target = draw.indices(&leading, cols);
        for label in &mut target.stored {
            if draw.one_in(5) {
                *label = ignore_index.into();
            }
        }
        let classes = target.values().into_iter().map(|class| class.to_i64());
        let classes: Vec<_> = classes.map(|c| (c != ignore_index).then_some(c as usize)).collect();
        let x = elements(&logits.array);
        let totals = x.chunks(cols).map(shifted_logsumexp).map(|(most, rest)| most + rest);
        let totals = totals.collect::<Vec<_>>();
        let per_row = statistic(dtype, &leading);
        if draw.seed % 2 == 0 {
            let loss = |row: usize| classes[row].map(|class| totals[row] - x[row * cols + class]);
            let loss = (0..classes.len()).map(|row| loss(row).unwrap_or_default()).collect();
            let results = vec![(per_row.clone(), loss), (per_row, totals)];
            return logits.case(
                draw,
                Formula::CrossEntropy { ignore_index },
                vec![target],
                results,
            );
        }

        // The gradient of a mean is one number, broadcast.
        let stored = if draw.one_in(2) { &[] } else { &leading[..] };
        let grad = draw.array(DType::widened(dtype), stored, Values::Moderate).expand(&leading);
        let (g, (logsumexp, totals)) = (elements(&grad), saved(&per_row, &totals));
        let each = |at: usize| {
            let hit = Noisy::exact(f64::from(classes[at / cols]? == at % cols));
            Some(((x[at] - totals[at / cols]).exp() - hit) * g[at / cols])
        };
        let dx = (0..x.len()).map(|at| each(at).unwrap_or_default()).collect();
        let results = vec![(draw.output(dtype, logits.array.shape()), dx)];
        let formula = Formula::CrossEntropyBackward { ignore_index };
        logits.case(draw, formula, vec![target, logsumexp, grad], results)
    })
}
