//! Measuring the training rows, in f64, to choose each input's scaling and features.

use alloc::string::String;
use alloc::vec::Vec;
use core::f64::consts::{FRAC_PI_2, SQRT_2, TAU};

use rushlight_formats::table::{Column, Kind};
use serde::{Deserialize, Serialize};

use super::features::{Curve, Feature};

/// No scaled value is larger, so that its square is still an f32.
pub(super) const LARGEST: f64 = 1e18;
/// A column has a long tail if its middle half spans less than this many deviations (a normal one's
/// spans 1.35), or if a value lies further than `FAR` from the mean.
const NARROW: f64 = 0.5;
const FAR: f64 = 6.0;
/// Bins of a column, and of all columns together. `bench/tables.py` showed no gain from more.
const MOST_BINS: usize = 16;
const MOST_BINS_IN_ALL: usize = 512;
/// The height of a flag or a ramp. One that halves the rows then has a deviation of 1, like the rest.
const STEP: f64 = 2.0;
/// In days: the year, the week and the day; each with the span of dates that can show it.
const CYCLES: [(f64, f64); 3] = [(365.2425, 366.0), (7.0, 28.0), (1.0, 3.0)];

/// `(x - offset) / scale`, which brings a column to where an f32 can tell its values apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Scaling {
    pub offset: f64,
    pub scale: f64,
}

impl Scaling {
    const NONE: Self = Self { offset: 0.0, scale: 1.0 };

    /// To a mean of 0 and a deviation of 1; or to 0, for values that never vary.
    pub fn standard(values: &[f64]) -> Self {
        let Some(&first) = values.first() else { return Self::NONE };
        let offset = first + mean(values.iter().map(|value| value - first));
        // In units of the largest, the squares cannot underflow.
        let largest = values.iter().fold(0.0, |most, value| (value - offset).abs().max(most));
        let deviations = values.iter().map(|value| (value - offset) / largest);
        let variance = mean(deviations.map(|deviation| deviation * deviation));
        Self { offset, scale: if largest > 0.0 { largest * variance.sqrt() } else { 1.0 } }
    }

    pub fn apply(self, value: f64) -> f32 {
        ((value - self.offset) / self.scale).clamp(-LARGEST, LARGEST) as f32
    }

    /// Whether the values as they stand, rounded to f32, would lose a part of the scale that matters.
    pub fn needs_f64(self) -> bool {
        self.offset.abs() > 4096.0 * self.scale || self.scale < 1e-30
    }
}

/// One number of a row: a column's, or whether it has one category.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    pub column: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
    #[serde(flatten)]
    pub scaling: Scaling,
}

impl Input {
    pub fn needs_f64(&self) -> bool {
        self.scaling.needs_f64() || self.unit == Some(Unit::DaysAndTime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Unit {
    #[serde(rename = "days since 1970")]
    Days,
    #[serde(rename = "days since 1970, with a fraction")]
    DaysAndTime,
}

/// The inputs of `columns`, and features of those, as measured on the rows `train`.
pub(super) fn columns(columns: &[Column], train: &[usize]) -> (Vec<Input>, Vec<Feature>) {
    let numeric = columns.iter().filter(|column| column.field.categories().is_none()).count();
    let bins = (train.len().isqrt() / 2).clamp(4, MOST_BINS).min(MOST_BINS_IN_ALL / numeric.max(1));
    let mut inputs = Vec::new();
    let mut features = Vec::new();
    for column in columns {
        let first = inputs.len();
        let name = &column.field.name;
        let mut values = Vec::from_iter(train.iter().map(|&row| column.values[row]));
        values.retain(|value| !value.is_nan());
        if (1..train.len()).contains(&values.len()) {
            features.push(Feature::new(first, Curve::Missing).after(STEP, 0.0));
        }
        let input =
            |category, unit, scaling| Input { column: name.clone(), category, unit, scaling };
        if let Kind::Categories(labels) = &column.field.kind {
            inputs
                .extend(labels.iter().map(|label| input(Some(label.clone()), None, Scaling::NONE)));
            one_hot(first, labels.len(), &values, &mut features);
            continue;
        }
        values.sort_unstable_by(f64::total_cmp);
        let scaling = quantity(first, &values, bins, &mut features);
        let mut unit = None;
        if let Kind::Dates { .. } = column.field.kind {
            cycles(first, &values, scaling, &mut features);
            let has_time = values.iter().any(|days| days.fract() != 0.0);
            unit = Some(if has_time { Unit::DaysAndTime } else { Unit::Days });
        }
        inputs.push(input(None, unit, scaling));
    }
    features.sort_by_key(|feature| feature.curve);
    (inputs, features)
}

/// A category that no training row has gets no feature, since its weights would stay random.
fn one_hot(first: usize, count: usize, codes: &[f64], features: &mut Vec<Feature>) {
    let mut rows = alloc::vec![0usize; count];
    for code in codes.iter().filter(|&&code| code >= 0.0) {
        rows[*code as usize] += 1;
    }
    for (input, rows) in (first..).zip(rows).filter(|(_, rows)| (1..codes.len()).contains(rows)) {
        let share = rows as f64 / codes.len() as f64;
        features.push(Feature::new(input, Curve::Line).after(STEP, -STEP * share));
    }
}

/// The value itself; its logarithm, if it has a long tail; and where it lies among the quantiles,
/// which lets a network learn thresholds as readily as trees do. `sorted` has no gaps.
fn quantity(input: usize, sorted: &[f64], bins: usize, features: &mut Vec<Feature>) -> Scaling {
    let standard = Scaling::standard(sorted);
    if sorted.first() == sorted.last() {
        return standard;
    }
    let are_two = sorted.iter().all(|value| [sorted[0], sorted[sorted.len() - 1]].contains(value));
    let tamed = if are_two { None } else { taming(sorted, standard) };
    let scaling = tamed.unwrap_or(standard);
    let scaled = Vec::from_iter(sorted.iter().map(|&value| f64::from(scaling.apply(value))));

    let Scaling { offset, scale } = Scaling::standard(&scaled);
    features.push(Feature::new(input, Curve::Line).before(1.0 / scale, -offset / scale));
    if tamed.is_some() {
        let logarithms = Vec::from_iter(scaled.iter().map(|&value| libm::asinh(value)));
        let Scaling { offset, scale } = Scaling::standard(&logarithms);
        features.push(Feature::new(input, Curve::Asinh).after(1.0 / scale, -offset / scale));
    }
    if bins < 2 {
        return scaling;
    }
    let mut edges =
        Vec::from_iter((0..=bins).map(|bin| quantile(&scaled, bin as f64 / bins as f64)));
    // Across a narrower bin, rounding would be most of the rise.
    edges.dedup_by(|next, edge| *next - *edge < 1e-3 * edge.abs().max(1.0));
    if edges.len() > 2 {
        for pair in edges.windows(2) {
            let start = pair[0];
            let slope = 1.0 / (pair[1] - pair[0]);
            let usual = mean(scaled.iter().map(|value| ((value - start) * slope).clamp(0.0, 1.0)));
            features.push(
                Feature::new(input, Curve::Ramp)
                    .before(slope, -start * slope)
                    .after(STEP, -STEP * usual),
            );
        }
    }
    scaling
}

/// For a column with a long tail, the scaling under which `asinh` is its logarithm: from the least
/// value if the tail is on one side, as with prices, and else from the median.
fn taming(sorted: &[f64], standard: Scaling) -> Option<Scaling> {
    let [least, lower, median, upper, most] =
        [0.0, 0.25, 0.5, 0.75, 1.0].map(|at| quantile(sorted, at));
    let reach = (most - standard.offset).max(standard.offset - least);
    if upper - lower >= NARROW * standard.scale && reach <= FAR * standard.scale {
        return None;
    }
    let is_one_sided = median - least <= 3.0 * (upper - median);
    let (offset, share) = if is_one_sided { (least, 0.1) } else { (median, 0.5) };
    let mut distances = Vec::from_iter(sorted.iter().map(|value| (value - offset).abs()));
    distances.retain(|&distance| distance > 0.0);
    distances.sort_unstable_by(f64::total_cmp);
    Some(Scaling { offset, scale: quantile(&distances, share) })
}

/// The season, the day of the week and the time of day, as far as the dates show them.
fn cycles(input: usize, sorted: &[f64], scaling: Scaling, features: &mut Vec<Feature>) {
    let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return };
    for (period, least_span) in CYCLES {
        // Weekly rows are all on one day, and yearly ones drift only with leap years.
        let drift = |days: &f64| ((days - first) / period).fract();
        let varies = sorted.iter().any(|days| (0.02..0.98).contains(&drift(days)));
        if varies && last - first >= least_span {
            for phase in [0.0, FRAC_PI_2] {
                let wave =
                    Feature::new(input, Curve::Sine).before(TAU * scaling.scale / period, phase);
                features.push(wave.after(SQRT_2, 0.0));
            }
        }
    }
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[(share * (sorted.len() - 1) as f64).round() as usize]
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}
