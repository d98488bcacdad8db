//! Trains by the plan that `build.rs` exported. It has no heap, and links none of Rushlight.

#![no_std]
#![no_main]

#[path = "../board.rs"]
mod board;
mod iris {
    include!(concat!(env!("OUT_DIR"), "/plan.rs"));
}
include!(concat!(env!("OUT_DIR"), "/rows.rs"));

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut ARENA: [u8; iris::ARENA_BYTES] = [0; iris::ARENA_BYTES];
    match run(ARENA) {
        Ok(right) => board::finish(right, LABELS.len() - TRAIN),
        Err(error) => board::fail(&error),
    }
}

fn run(arena: &mut [u8]) -> Result<usize, iris::Error> {
    let mut plan = iris::Plan::new(arena)?;
    let batches = FEATURES.as_chunks().0.iter().zip(LABELS[..TRAIN].as_chunks().0);
    for _ in 0..EPOCHS {
        let (mut total, mut loss) = (0.0, [0.0]);
        for (x, y) in batches.clone() {
            plan.train(x, y, &mut loss)?;
            total += loss[0];
        }
        board::report_loss(total / (TRAIN / BATCH) as f32);
    }
    let (mut right, mut guess) = (0, [0]);
    for (x, label) in FEATURES.as_chunks().0.iter().zip(&LABELS).skip(TRAIN) {
        plan.predict(x, &mut guess)?;
        right += usize::from(guess[0] == *label);
    }
    Ok(right)
}
