//! Programs on the interfaces that release 0.2 added, and the files that it stored.

mod checkpoint;
mod data;
mod modules;
mod plans;
mod pretrained;
mod science;
mod support;
mod transforms;
