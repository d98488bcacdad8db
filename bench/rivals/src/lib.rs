//! What both programs share. Each is run as `PROGRAM WORKLOAD SECONDS`, and has the models of
//! `../peer.py`, except ResNet-18.

use std::time::Instant;

pub fn workload() -> String {
    std::env::args().nth(1).expect("a workload")
}

/// Prints the median time of a training step, which gives its loss.
pub fn measure(parameters: usize, mut step: impl FnMut() -> f32) {
    let seconds: f64 = std::env::args().nth(2).and_then(|it| it.parse().ok()).expect("seconds");
    let (first_loss, started) = (step(), Instant::now());
    let (mut times, mut last_loss) = (Vec::new(), first_loss);
    while times.len() < 3 || started.elapsed().as_secs_f64() < seconds {
        let start = Instant::now();
        last_loss = step();
        times.push(start.elapsed());
    }
    times.sort();
    let ms = times[times.len() / 2].as_secs_f64() * 1e3;
    let losses = format!(r#""first_loss": {first_loss}, "last_loss": {last_loss}"#);
    println!(r#"{{"ms": {ms}, "parameters": {parameters}, {losses}}}"#);
}
