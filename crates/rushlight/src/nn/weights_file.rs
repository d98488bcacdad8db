//! Finding a module's weights in a file, which may be a checkpoint of several parts.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use std::path::Path;

use super::StateDict;
use crate::error::bail;
use crate::files::TensorFile;
use crate::files::checkpoint::{is_checkpoint, verified};
use crate::{Result, Variable};

/// What the file at `path` has for the variables of `state`: all of it, or one part of a checkpoint.
pub(super) fn weights_for(path: &Path, state: &[(String, Variable)]) -> Result<StateDict> {
    let file = TensorFile::open(path)?;
    if !is_checkpoint(&file) {
        return Ok(StateDict::from(&file));
    }
    let whole = StateDict::from(&verified(path)?);
    if whole.report(state).is_exact() {
        return Ok(whole);
    }
    let parts: BTreeSet<&str> = whole.names().filter_map(|name| name.split('.').next()).collect();
    let reports: Vec<_> =
        parts.into_iter().map(|part| (part, whole.part(part).report(state))).collect();
    let fitting: Vec<_> =
        reports.iter().filter(|(_, report)| report.is_exact()).map(|(part, _)| *part).collect();
    let nearest =
        reports.iter().max_by_key(|(_, report)| report.loaded.len() + report.misshapen.len());
    match (&fitting[..], nearest) {
        ([only], _) => Ok(whole.part(only)),
        ([first, ..], _) => bail!(
            Format,
            "the parts {fitting:?} of {} all fit; choose one, as in \
             `Checkpoint::new().with({first:?}, &model).load(path)`",
            path.display()
        ),
        ([], Some((part, report))) if report.loaded.len() + report.misshapen.len() > 0 => {
            bail!(
                Format,
                "no part of {} fits the model; the nearest is {part:?}\n{report}",
                path.display()
            )
        }
        _ => Ok(whole),
    }
}
