//! `loss.svg`: the training and test losses by epoch.

use super::score::Epoch;

/// How the title starts, by which a plot is known for ours.
pub const TITLE: &str = "Loss in predicting";
const SIZE: [f64; 2] = [760.0, 440.0];
/// The edges of the area that the curves are drawn in.
const LEFT: f64 = 72.0;
const RIGHT: f64 = 636.0;
const TOP: f64 = 92.0;
const BOTTOM: f64 = 380.0;
const INK: &str = "#1f2933";
const FAINT: &str = "#616e7c";
const GRID: &str = "#e4e7eb";
/// What centres a line of text on a height, and the least distance between two lines.
const HALF_LETTER: f64 = 4.5;
const LINE_HEIGHT: f64 = 17.0;
/// With more epochs, their dots would merge, so only the last has one.
const MAX_DOTS: usize = 30;
const MAX_NAME_LEN: usize = 40;

pub fn losses(target: &str, history: &[Epoch]) -> String {
    let Some(last) = history.last() else { return String::new() };
    let training: Vec<f64> = history.iter().map(|epoch| epoch.loss.into()).collect();
    let test: Vec<f64> = history.iter().map(|epoch| epoch.test_loss.into()).collect();
    let highest = training.iter().chain(&test).fold(1e-12, |most, &loss| loss.max(most));
    let axes = Axes::new(history.len(), highest);

    let [width, height] = SIZE;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='system-ui, sans-serif' font-size='13'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    svg += &heading(target, history, last);
    svg += &axes.draw();

    // Each curve is named at its end, and the two names are kept apart.
    let training_end = axes.y(last.loss.into());
    let test_end = axes.y(last.test_loss.into());
    let gap = training_end - test_end;
    let push = (LINE_HEIGHT - gap.abs()).max(0.0).copysign(gap) / 2.0;
    svg += &axes.curve("training", "#2563eb", &training, training_end + push);
    svg += &axes.curve("test", "#d9480f", &test, test_end - push);
    svg + "</svg>\n"
}

fn heading(target: &str, history: &[Epoch], last: &Epoch) -> String {
    let title = format!("{TITLE} {}", escaped(target));
    let measure =
        if last.test_rmse.is_some() { "Standardised squared error" } else { "Cross-entropy" };
    let best = history.iter().find(|result| Some(result.epoch) == last.best_epoch).unwrap_or(last);
    let subtitle = format!("{measure}. Saved from epoch {}: {}", best.epoch, best.quality());
    text([28.0, 38.0], INK, "font-size='19' font-weight='bold'", &title)
        + &text([28.0, 61.0], FAINT, "", &subtitle)
}

struct Axes {
    epochs: usize,
    /// The loss between two lines of the grid, and how many lines there are above zero.
    unit: f64,
    lines: f64,
}

impl Axes {
    fn new(epochs: usize, highest_loss: f64) -> Self {
        let unit = round_step(highest_loss / 5.0);
        Self { epochs, unit, lines: (highest_loss / unit).ceil() }
    }

    fn x(&self, epoch: usize) -> f64 {
        let share =
            if self.epochs > 1 { (epoch - 1) as f64 / (self.epochs - 1) as f64 } else { 0.5 };
        LEFT + (RIGHT - LEFT) * share
    }

    fn y(&self, loss: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * loss / (self.lines * self.unit)
    }

    fn draw(&self) -> String {
        let mut svg = String::new();
        for line in 0..=self.lines as usize {
            let loss = line as f64 * self.unit;
            let y = self.y(loss);
            let colour = if line == 0 { FAINT } else { GRID };
            svg += &format!("<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='{colour}'/>\n");
            svg += &text([LEFT - 10.0, y + HALF_LETTER], FAINT, "text-anchor='end'", &short(loss));
        }
        let every = round_step((self.epochs as f64 / 10.0).max(1.0)) as usize;
        for epoch in (1..=self.epochs).filter(|&epoch| epoch == 1 || epoch % every == 0) {
            let x = self.x(epoch);
            svg += &format!("<path d='M{x:.1} {BOTTOM}v5' stroke='{FAINT}'/>\n");
            svg += &text([x, BOTTOM + 21.0], FAINT, "text-anchor='middle'", &epoch.to_string());
        }
        svg + &text([(LEFT + RIGHT) / 2.0, BOTTOM + 44.0], FAINT, "text-anchor='middle'", "epoch")
    }

    fn curve(&self, name: &str, colour: &str, losses: &[f64], label_height: f64) -> String {
        let point = |(epoch, &loss)| [self.x(epoch), self.y(loss)];
        let points: Vec<_> = (1..).zip(losses).map(point).collect();
        let path: String = points.iter().map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
        let style = "fill='none' stroke-width='2.2' stroke-linejoin='round'";
        let mut svg = format!("<polyline points='{path}' stroke='{colour}' {style}/>\n");
        let last = self.epochs - 1;
        let first_dot = if self.epochs > MAX_DOTS { last } else { 0 };
        for [x, y] in &points[first_dot..] {
            svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
        }
        let label = format!("{name} {}", short(losses[last]));
        svg + &text([self.x(self.epochs) + 10.0, label_height + HALF_LETTER], colour, "", &label)
    }
}

fn text([x, y]: [f64; 2], colour: &str, style: &str, content: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' fill='{colour}' {style}>{content}</text>\n")
}

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    let steps = [power, 2.0 * power, 5.0 * power];
    steps.into_iter().find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// To three figures.
pub fn short(value: f64) -> String {
    let scientific = format!("{value:.2e}");
    let plain = value == 0.0 || (1e-4..1e7).contains(&value);
    if plain { scientific.parse().unwrap_or(value).to_string() } else { scientific }
}

/// As much of a user's text as fits a title, with nothing that XML would act on or refuse.
fn escaped(name: &str) -> String {
    let mut text = String::new();
    for letter in name.chars().take(MAX_NAME_LEN) {
        match letter {
            '&' | '<' | '>' => text += &format!("&#{};", letter as u32),
            '\u{fffe}' | '\u{ffff}' => text.push(' '),
            _ if letter.is_control() => text.push(' '),
            _ => text.push(letter),
        }
    }
    if name.chars().count() > MAX_NAME_LEN {
        text.push('…');
    }
    text
}
