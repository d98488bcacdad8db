//! What handles stand for. A handle is a number that is never used twice, so one that outlives its
//! object finds nothing, where a pointer would find some other object.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight::optim::Optimizer;
use rushlight::{Gradients, Pool, Tensor, Variable};
use rushlight_system::Lock;

use crate::call::{Failure, Outcome, thread};
use crate::types::{rush_gradients, rush_optimizer, rush_pool, rush_status, rush_tensor};
#[cfg(feature = "std")]
use crate::{models::Model, types::rush_model};

#[derive(Clone)]
pub(crate) enum Object {
    Tensor(Tensor),
    Parameter(Variable),
    Gradients(Arc<Gradients>),
    Optimizer(Arc<dyn Optimizer + Send + Sync>),
    Pool(Pool),
    #[cfg(feature = "std")]
    Model(Arc<Model>),
}

struct Entry {
    object: Object,
    /// The handle of its pool, or 0.
    owner: u64,
}

struct Table {
    entries: BTreeMap<u64, Entry>,
    last: u64,
}

static TABLE: Lock<Table> = Lock::new(Table { entries: BTreeMap::new(), last: 0 });

/// A handle that the innermost pool owns.
pub(crate) fn add(object: Object) -> u64 {
    add_to(thread(|thread| thread.pools.last().map_or(0, |open| open.0)), object)
}

pub(crate) fn add_to(owner: u64, object: Object) -> u64 {
    let Table { entries, last } = &mut *TABLE.lock();
    *last += 1;
    entries.insert(*last, Entry { object, owner });
    *last
}

/// Frees all that `pool` owns.
pub(crate) fn clear(pool: u64) {
    // They are all younger than it, and are dropped once the table is unlocked.
    let owned = |_: &u64, entry: &mut Entry| entry.owner == pool;
    let freed: Vec<_> = TABLE.lock().entries.extract_if(pool.., owned).collect();
    drop(freed);
}

pub(crate) fn remove(id: u64) {
    let freed = TABLE.lock().entries.remove(&id);
    drop(freed);
}

/// Has `id` stand for what `make` gives, which is made in the pool that owns `id`.
pub(crate) fn replace(id: u64, make: &mut dyn FnMut() -> Outcome<Object>) -> Outcome {
    let owner = TABLE.lock().entries.get(&id).map_or(0, |entry| entry.owner);
    let mut object = pool_or_heap(owner)?.scope(make)?;
    if let Some(entry) = TABLE.lock().entries.get_mut(&id) {
        core::mem::swap(&mut entry.object, &mut object);
    }
    Ok(())
}

pub(crate) fn pool_or_heap(owner: u64) -> Outcome<Pool> {
    if owner == 0 { Ok(Pool::on_heap()) } else { rush_pool { id: owner }.get() }
}

fn find<T>(id: u64, kind: &str, pick: fn(&Object) -> Option<T>) -> Outcome<T> {
    let table = TABLE.lock();
    let problem = match table.entries.get(&id).map(|entry| pick(&entry.object)) {
        Some(Some(found)) => return Ok(found),
        Some(None) => "is of another kind",
        None if id == 0 => "is null",
        None if id > table.last => "was never given out",
        None => "has been freed, or its pool released",
    };
    let message = format_args!("expected {kind}, but the handle {problem}");
    Err(Failure::new(rush_status::RUSH_ERROR_HANDLE, message))
}

impl rush_tensor {
    /// A tensor or a parameter.
    pub(crate) fn object(self) -> Outcome<Object> {
        find(self.id, "a tensor", |object| {
            matches!(object, Object::Tensor(_) | Object::Parameter(_)).then(|| object.clone())
        })
    }

    pub(crate) fn get(self) -> Outcome<Tensor> {
        find(self.id, "a tensor", |object| match object {
            Object::Tensor(tensor) => Some(tensor.clone()),
            Object::Parameter(variable) => Some(variable.get()),
            _ => None,
        })
    }

    /// For an argument that may be null.
    pub(crate) fn optional(self) -> Outcome<Option<Tensor>> {
        (self.id != 0).then(|| self.get()).transpose()
    }

    pub(crate) fn parameter(self) -> Outcome<Variable> {
        find(self.id, "a parameter", |object| match object {
            Object::Parameter(variable) => Some(variable.clone()),
            _ => None,
        })
    }
}

impl rush_gradients {
    pub(crate) fn get(self) -> Outcome<Arc<Gradients>> {
        find(self.id, "gradients", |object| match object {
            Object::Gradients(gradients) => Some(gradients.clone()),
            _ => None,
        })
    }
}

impl rush_optimizer {
    pub(crate) fn get(self) -> Outcome<Arc<dyn Optimizer + Send + Sync>> {
        find(self.id, "an optimiser", |object| match object {
            Object::Optimizer(optimizer) => Some(optimizer.clone()),
            _ => None,
        })
    }
}

#[cfg(feature = "std")]
impl rush_model {
    pub(crate) fn get(self) -> Outcome<Arc<Model>> {
        find(self.id, "a model", |object| match object {
            Object::Model(model) => Some(model.clone()),
            _ => None,
        })
    }
}

impl rush_pool {
    pub(crate) fn get(self) -> Outcome<Pool> {
        find(self.id, "a pool", |object| match object {
            Object::Pool(pool) => Some(pool.clone()),
            _ => None,
        })
    }
}
