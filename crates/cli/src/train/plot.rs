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

pub fn losses(target: &str, history: &[Epoch]) -> String {
    let Some(last) = history.last() else { return String::new() };
    let curves = [
        ("training", "#2563eb", Vec::from_iter(history.iter().map(|it| f64::from(it.loss)))),
        ("test", "#d9480f", Vec::from_iter(history.iter().map(|it| f64::from(it.test_loss)))),
    ];
    let highest = curves.iter().flat_map(|curve| &curve.2).fold(1e-12, |most, &it| it.max(most));
    let (unit, count) = (round_step(highest / 5.0), history.len());
    let lines = (highest / unit).ceil();
    let y = |loss: f64| BOTTOM - (BOTTOM - TOP) * loss / (lines * unit);
    let share =
        |epoch: usize| if count > 1 { (epoch - 1) as f64 / (count - 1) as f64 } else { 0.5 };
    let x = |epoch: usize| LEFT + (RIGHT - LEFT) * share(epoch);

    let [width, height] = SIZE;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='system-ui, sans-serif' font-size='13'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    let title = format!("{TITLE} {}", escaped(target));
    svg += &text([28.0, 38.0], INK, "font-size='19' font-weight='bold'", &title);
    let measure =
        if last.test_rmse.is_some() { "Standardised squared error" } else { "Cross-entropy" };
    let best = last
        .best_epoch
        .and_then(|epoch| history.iter().find(|it| it.epoch == epoch))
        .unwrap_or(last);
    let subtitle = format!("{measure}. Saved from epoch {}: {}", best.epoch, best.quality());
    svg += &text([28.0, 61.0], FAINT, "", &subtitle);
    for line in 0..=lines as usize {
        let (loss, colour) = (line as f64 * unit, if line == 0 { FAINT } else { "#e4e7eb" });
        svg += &format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='{colour}'/>\n", y(loss));
        svg += &text([LEFT - 10.0, y(loss) + 4.5], FAINT, "text-anchor='end'", &short(loss));
    }
    let every = round_step((count as f64 / 10.0).max(1.0)) as usize;
    for epoch in (1..=count).filter(|&epoch| epoch == 1 || epoch % every == 0) {
        svg += &format!("<path d='M{:.1} {BOTTOM}v5' stroke='{FAINT}'/>\n", x(epoch));
        svg += &text([x(epoch), BOTTOM + 21.0], FAINT, "text-anchor='middle'", &epoch.to_string());
    }
    svg += &text([(LEFT + RIGHT) / 2.0, BOTTOM + 44.0], FAINT, "text-anchor='middle'", "epoch");

    // Each curve is named at its end, and the two names are kept apart.
    let ends = [y(last.loss.into()), y(last.test_loss.into())];
    let push = (17.0 - (ends[0] - ends[1]).abs()).max(0.0).copysign(ends[0] - ends[1]) / 2.0;
    for ((name, colour, values), at) in curves.iter().zip([ends[0] + push, ends[1] - push]) {
        let points = Vec::from_iter((1..).zip(values).map(|(epoch, &it)| [x(epoch), y(it)]));
        let path: String = points.iter().map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
        let style = "fill='none' stroke-width='2.2' stroke-linejoin='round'";
        svg += &format!("<polyline points='{path}' stroke='{colour}' {style}/>\n");
        for [x, y] in &points[if count > 30 { count - 1 } else { 0 }..] {
            svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
        }
        let label = format!("{name} {}", short(values[count - 1]));
        svg += &text([x(count) + 10.0, at + 4.5], colour, "", &label);
    }
    svg + "</svg>\n"
}

fn text([x, y]: [f64; 2], colour: &str, style: &str, content: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' fill='{colour}' {style}>{content}</text>\n")
}

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= least).unwrap_or(10.0 * power)
}

/// To three figures.
pub fn short(value: f64) -> String {
    let scientific = format!("{value:.2e}");
    let plain = value == 0.0 || (1e-4..1e7).contains(&value);
    if plain { scientific.parse().unwrap_or(value).to_string() } else { scientific }
}

/// As much of a user's text as fits a title, with nothing that XML would act on or refuse.
fn escaped(name: &str) -> String {
    let letter = |(i, letter): (usize, char)| match letter {
        _ if i == 40 => "…".into(),
        '&' | '<' | '>' => format!("&#{};", letter as u32),
        _ if letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}') => " ".into(),
        _ => letter.to_string(),
    };
    name.chars().take(41).enumerate().map(letter).collect()
}
