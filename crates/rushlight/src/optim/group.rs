//! Parameters that share a learning rate, and the numbers that a schedule may change.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_system::Lock;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::Module;
use crate::{DType, Device, Result, Tensor, Variable, trace};

/// Parameters that share a learning rate. Clones are the same group.
#[derive(Clone, Debug, Module)]
pub struct Group {
    #[module(skip)]
    parameters: Arc<[Variable]>,
    pub(super) lr: Setting,
    /// The rate when the first scheduler was made, which schedules start from.
    pub(super) initial_lr: Number,
    #[module(skip)]
    pub(super) history: Arc<Lock<History>>,
    pub(super) momentum: Option<Setting>,
}

/// What schedulers need to know of a group's past in this process.
#[derive(Debug, Default)]
pub(super) struct History {
    pub has_scheduler: bool,
    pub rate: Origin,
}

/// Where a group's learning rate came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Origin {
    /// The optimiser's constructor, and perhaps a schedule's step 0.
    #[default]
    Fresh,
    /// As that, but a scheduler has been loaded without its optimiser, and so is further on.
    LeftBehind,
    /// A file, the user or a schedule's later step.
    Given,
    /// A new scheduler's step 0, in place of these. If it is then loaded, they are right after all.
    Replacing { rate: f64, momentum: Option<f64> },
}

impl Group {
    /// A parameter that is listed twice counts once.
    pub(super) fn new(
        mut parameters: Vec<Variable>,
        lr: f64,
        momentum: Option<f64>,
    ) -> Result<Self> {
        let mut seen = BTreeSet::new();
        parameters.retain(|parameter| seen.insert(parameter.id()));
        if let Some(buffer) = parameters.iter().find(|variable| !variable.is_parameter()) {
            bail!(Argument, "{buffer:?} is not a parameter");
        }
        let Some(first) = parameters.first() else { bail!(Argument, "there are no parameters") };
        parameters.iter().for_each(Variable::mark_listed);
        let dtype = parameters.iter().map(Variable::dtype).fold(DType::F32, DType::max);
        let setting = |value| Setting::new(value, dtype, first.device());
        let (lr, initial_lr) = (setting(non_negative("the learning rate", lr)?)?, Number::new(lr)?);
        let momentum = momentum.map(setting).transpose()?;
        let history = Arc::<Lock<History>>::default();
        let shared = history.clone();
        lr.exact.before_load(move || {
            shared.lock().rate = Origin::Given;
            Ok(())
        });
        Ok(Self { parameters: parameters.into(), lr, initial_lr, history, momentum })
    }

    /// The parameters.
    pub fn parameters(&self) -> &[Variable] {
        &self.parameters
    }

    /// The learning rate.
    #[track_caller]
    pub fn learning_rate(&self) -> Result<f64> {
        op("learning_rate", || self.lr.exact.get())
    }

    /// Sets the learning rate.
    #[track_caller]
    pub fn set_learning_rate(&self, rate: f64) -> Result<()> {
        op("set_learning_rate", || {
            self.lr.set(non_negative("the learning rate", rate)?)?;
            let mut history = self.history.lock();
            history.rate = Origin::Given;
            if history.has_scheduler { Ok(()) } else { self.initial_lr.set(rate) }
        })
    }

    /// The momentum, or Adam's first beta; `None` if the optimiser has neither.
    #[track_caller]
    pub fn momentum(&self) -> Result<Option<f64>> {
        op("momentum", || self.momentum.as_ref().map(|momentum| momentum.exact.get()).transpose())
    }

    /// Sets the momentum, or Adam's first beta.
    #[track_caller]
    pub fn set_momentum(&self, momentum: f64) -> Result<()> {
        op("set_momentum", || match &self.momentum {
            Some(setting) => setting.set(non_negative("the momentum", momentum)?),
            None => bail!(Argument, "this optimiser was made without momentum"),
        })
    }
}

/// A number that kernels read. The host keeps it too, since reading it back would wait for the
/// device, which may have rounded it.
#[derive(Clone, Debug, Module)]
pub(super) struct Setting {
    #[module(flatten)]
    exact: Number,
    rounded: Variable,
}

impl Setting {
    fn new(value: f64, dtype: DType, device: Device) -> Result<Self> {
        let rounded = Variable::buffer(Tensor::filled(&[], value.into(), dtype, device)?)?;
        Ok(Self { exact: Number::new(value)?, rounded })
    }

    pub fn set(&self, value: f64) -> Result<()> {
        self.exact.set(value)?;
        self.rounded.set(&self.rounded.stored().full_like(value))
    }

    /// The value, for a kernel on `device`.
    pub fn on(&self, device: Device) -> Result<Tensor> {
        self.rounded.to(device).map(|()| self.rounded.get())
    }
}

/// A number that only the host uses, in a variable so that checkpoints hold it.
#[derive(Clone, Debug, Module)]
pub(super) struct Number(#[module(flatten)] Variable);

impl Number {
    pub fn new(value: f64) -> Result<Self> {
        Variable::buffer(Tensor::filled(&[], value.into(), DType::F64, Device::cpu())?).map(Self)
    }

    pub fn before_load(&self, hook: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.0.before_load(hook);
    }

    pub fn get(&self) -> Result<f64> {
        outside_compile()?;
        self.0.get().item()
    }

    pub fn set(&self, value: f64) -> Result<()> {
        outside_compile()?;
        self.0.set(&self.0.get().full_like(value))
    }
}

fn outside_compile() -> Result<()> {
    let tracing = trace::is_tracing();
    ensure!(
        !tracing,
        Compile,
        "a replay would not repeat this; do it outside the compiled function"
    );
    Ok(())
}

/// `value`, if it is a finite number that is not negative.
pub(super) fn non_negative(name: &str, value: f64) -> Result<f64> {
    ensure!(value >= 0.0 && value.is_finite(), Argument, "{name} must be 0 or more, not {value}");
    Ok(value)
}

/// `value`, if it is in `[0, 1)`.
pub(super) fn fraction(name: &str, value: f64) -> Result<f64> {
    ensure!((0.0..1.0).contains(&value), Argument, "{name} must be in [0, 1), not {value}");
    Ok(value)
}
