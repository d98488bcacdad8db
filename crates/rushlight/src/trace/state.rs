//! What a traced function does with variables and flags. A variable becomes an input of the graph
//! when it is first used, and a write only changes what later reads give.

use super::{Origin, Trace, Used, canonical, escaped, is_tracing, with_trace};
use crate::error::ensure;
use crate::variable::Flag;
use crate::{Result, Tensor, Variable};

impl Trace {
    fn used(&mut self, variable: &Variable, stored: &Tensor) -> &mut Used {
        self.variables.entry(variable.id()).or_insert_with(|| {
            let spec = canonical(stored.storage().spec());
            let current = self.graph.add_input(spec, stored.device().in_graph());
            self.origins.push(Origin::Variable(variable.clone()));
            let decoded = stored.is_quantized().then(|| stored.spec().clone());
            Used { input: self.origins.len() - 1, current, decoded }
        })
    }
}

/// The stand-in for what `variable` holds, if tracing.
pub(crate) fn read(variable: &Variable) -> Option<Tensor> {
    with_trace(|trace| {
        let stored = variable.stored();
        let view = trace.used(variable, &stored).current.clone();
        stored.with_storage(trace.tensor(view))
    })
}

/// Records a write to `variable`; or, if not tracing, hands `value` back to be stored.
pub(crate) fn write(variable: &Variable, value: Tensor) -> Result<Option<Tensor>> {
    if !is_tracing() {
        return if value.has_values() { Ok(Some(value)) } else { Err(escaped()) };
    }
    let stored = variable.stored();
    ensure!(
        !value.is_quantized() && !stored.is_quantized(),
        Compile,
        "a compiled function cannot write a quantised variable; set it outside the function"
    );
    let view = with_trace(|trace| trace.view(&value)).flatten().ok_or_else(escaped)?;
    with_trace(|trace| trace.used(variable, &stored).current = view);
    Ok(None)
}

/// Whether a trace in progress has read or written `variable`.
pub(crate) fn has_used(variable: &Variable) -> bool {
    with_trace(|trace| trace.variables.contains_key(&variable.id())).unwrap_or(false)
}

/// Notes that the function being traced saw `flag` with this `value`.
pub(crate) fn depend_on(flag: &Flag, value: bool) {
    with_trace(|trace| {
        trace.flags.entry(flag.id()).or_insert_with(|| (flag.clone(), value));
    });
}
