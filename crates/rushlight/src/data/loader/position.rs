//! A loader's one stored position, and the loops that move it.
//!
//! Each loop keeps its own place, so none can disturb another. The stored position follows the loop
//! that is training, and always names the batch after the last one taken. Where the next loop
//! starts is a separate matter: a loop that was left early is not continued, unless by loading it.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::program::threefry;
use rushlight_system::Lock;

use super::place::{Place, Progress};
use crate::error::ensure;
use crate::{Device, Generator, Result, Tensor, Variable, trace};

/// Clones share it.
#[derive(Clone)]
pub(super) struct Position {
    pub variable: Variable,
    state: Arc<Lock<State>>,
}

struct State {
    /// What the variable held when it was last seen. Any other tensor there has been loaded.
    seen: Tensor,
    place: Place,
    origin: Origin,
    /// Where the next loop starts, if one has ended and none has moved since.
    next: Option<Place>,
    /// The loops that have not ended, outermost first.
    open: Vec<Open>,
    loops_begun: u64,
    /// How many loops have begun inside others, since the one that is followed last moved.
    inner_loops: i64,
}

/// What last put the position where it is.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    New,
    Set,
    Loop,
}

struct Open {
    id: u64,
    start: Place,
    origin: Origin,
    at: Place,
    taken: usize,
}

impl Open {
    /// Until its second batch, a loop may be only a peek whose iterator is still in scope.
    fn is_running(&self) -> bool {
        self.taken > 1
    }

    /// Where to go on from, if this loop ends now.
    fn successor(&self, exhausted: bool) -> Place {
        let first_peek = self.taken == 1 && self.origin != Origin::Loop;
        let complete = self.at.epoch > self.start.epoch;
        if exhausted || (complete && !first_peek) {
            self.at
        } else if self.taken == 0 || (first_peek && self.origin == Origin::Set) {
            self.start
        } else {
            self.start.next_pass()
        }
    }
}

impl Position {
    pub fn new() -> Result<Self> {
        let place = Place::first();
        let variable = Variable::buffer(place.to_tensor(Device::cpu())?)?
            .upgraded_by(|stored| Place::from_tensor(stored)?.to_tensor(stored.device()));
        let state = State {
            seen: variable.stored(),
            place,
            origin: Origin::New,
            next: None,
            open: Vec::new(),
            loops_begun: 0,
            inner_loops: 0,
        };
        Ok(Self { variable, state: Arc::new(Lock::new(state)) })
    }

    pub fn get(&self) -> Result<Place> {
        self.with(|state| {
            // A peek at an epoch's last batch does not complete it.
            Ok(state.next.filter(|next| next.epoch < state.place.epoch).unwrap_or(state.place))
        })
    }

    pub fn set(&self, epoch: usize, batches: usize) -> Result<()> {
        let version = self.get()?.version;
        let place = Place { version, epoch, pass: epoch as i64, batches, progress: None };
        self.variable.set(&place.to_tensor(self.variable.device())?)
    }

    /// Begins a loop.
    pub fn open(&self) -> Result<Cursor> {
        self.with(|state| {
            let start = state.start();
            let origin = if state.open.is_empty() { state.origin } else { Origin::Loop };
            state.loops_begun += 1;
            let id = state.loops_begun;
            state.open.push(Open { id, start, origin, at: start, taken: 0 });
            Ok(Cursor { position: self.clone(), id, start, at: start, exhausted: false })
        })
    }

    /// Runs `f` on the state, which first learns of any load, and afterwards is stored.
    fn with<T>(&self, f: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        ensure!(
            !trace::is_tracing(),
            Compile,
            "a loader that is read inside a compiled function would give the same batch on every \
             call; read it outside, and pass the batch as an argument"
        );
        let mut state = self.state.lock();
        state.notice(self.variable.stored())?;
        let before = state.place;
        let result = f(&mut state)?;
        if state.place != before {
            self.variable.set(&state.place.to_tensor(self.variable.device())?)?;
            state.seen = self.variable.stored();
        }
        Ok(result)
    }
}

impl State {
    fn notice(&mut self, stored: Tensor) -> Result<()> {
        if stored.buffer().map(Arc::as_ptr) == self.seen.buffer().map(Arc::as_ptr) {
            return Ok(());
        }
        let place = Place::from_tensor(&stored)?;
        if place != self.place {
            self.open.clear();
        }
        self.seen = stored;
        self.place = place;
        self.origin = Origin::Set;
        self.next = None;
        Ok(())
    }

    /// Where a new loop starts.
    fn start(&mut self) -> Place {
        let Some(outer) = self.open.first() else {
            self.inner_loops = 0;
            return self.next.unwrap_or(self.place);
        };
        self.inner_loops += 1;
        let running = self.open.iter().any(Open::is_running);
        match self.next {
            // Loop after loop beside a peek: these are the epochs.
            Some(next) if !running => next,
            // It may be about to replace an iterator that has given its last batch.
            _ if self.inner_loops == 1 && outer.at.epoch > outer.start.epoch => outer.at,
            // A whole pass in an order of its own, which the epochs will not miss.
            _ => {
                let Place { pass, batches, .. } = self.place;
                self.place.restarted(threefry(threefry(pass, batches as i64), self.inner_loops))
            }
        }
    }

    fn advance(&mut self, index: usize, to: Place) {
        self.open[index].at = to;
        self.open[index].taken += 1;
        self.origin = Origin::Loop;
        self.next = None;
        if !self.open[..index].iter().any(Open::is_running) {
            self.place = to;
        }
        if index == 0 {
            self.inner_loops = 0;
        }
    }

    fn close(&mut self, index: usize, exhausted: bool) {
        let ended = self.open.remove(index);
        self.next = Some(ended.successor(exhausted));
        if let Some(running) = self.open.iter().find(|open| open.is_running()) {
            self.place = running.at;
            self.next = None;
        } else if index > 0 && self.inner_loops <= 1 {
            // Whether the outer loop goes on is not known yet. If it does, this loses it nothing.
            self.place = self.open[0].at;
        } else if index == 0 && exhausted {
            self.place = ended.at;
        } else if index == 0 && self.inner_loops > 1 {
            // It was a peek, and the epochs ran beside it.
            self.next = None;
        }
    }
}

/// One loop's hold on the position. Dropping it ends the loop.
pub(super) struct Cursor {
    position: Position,
    id: u64,
    pub start: Place,
    pub at: Place,
    exhausted: bool,
}

impl Cursor {
    /// Checks that a batch may be taken now.
    pub fn check(&self) -> Result<()> {
        self.position.with(|state| {
            let stale = self.index(state).is_none() && self.at == self.start;
            ensure!(
                !stale,
                Argument,
                "the position was set after this iterator was made; make it later"
            );
            Ok(())
        })
    }

    /// The progress so far: what was stored, or else that of a pass that begins now.
    pub fn progress(&self, own_seed: Option<u64>, batch_size: usize) -> Progress {
        if let Some(progress) = self.start.progress {
            return progress;
        }
        let borrowed = own_seed.is_none() && self.start.version > 1;
        // A generator that cannot be read, as in a browser, matters only to `keep_seed`.
        let seed =
            if borrowed { upcoming_key().unwrap_or(0) } else { own_seed.unwrap_or(0) as i64 };
        Progress { rows: self.start.rows(batch_size), batch_size, seed, borrowed, digest: 0 }
    }

    /// Notes that a batch was taken, which may have been the epoch's `last`.
    pub fn advance(&mut self, progress: Progress, last: bool) -> Result<()> {
        let within = Place { batches: self.at.batches + 1, progress: Some(progress), ..self.at };
        self.at = if last { self.start.next_epoch() } else { within };
        self.position.with(|state| {
            if let Some(index) = self.index(state) {
                state.advance(index, self.at);
            }
            Ok(())
        })
    }

    /// Notes that the loop asked for a batch, and there were no more.
    pub fn exhaust(&mut self) {
        self.at = self.start.next_epoch();
        self.exhausted = true;
    }

    /// A loop has none once the position has been set under it.
    fn index(&self, state: &State) -> Option<usize> {
        state.open.iter().position(|open| open.id == self.id)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let closed = self.position.with(|state| {
            if let Some(index) = self.index(state) {
                state.open[index].at = self.at;
                state.close(index, self.exhausted);
            }
            Ok(())
        });
        if closed.is_err() {
            self.position.state.lock().open.retain(|open| open.id != self.id);
        }
    }
}

/// The key of the current generator's next draw, leaving aside the rank. Looking at it draws
/// nothing, so a loader of plain data has no effect on weights or dropout.
fn upcoming_key() -> Result<i64> {
    let [seed, count] = Generator::current()?.position();
    Ok(threefry(seed.item()?, count.item()?))
}

/// Once the data set has drawn from a borrowed seed, moves the current generator past that seed.
pub(super) fn keep_seed(progress: &mut Progress, drawn_from: &Generator) -> Result<()> {
    if progress.borrowed && drawn_from.position()[1].item::<i64>()? > 0 {
        upcoming_key()?;
        _ = Generator::current()?.device().scope(|| Tensor::rand(()))?;
        progress.borrowed = false;
    }
    Ok(())
}
