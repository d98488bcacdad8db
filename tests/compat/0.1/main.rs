//! Programs written against release 0.1, and the files that it stored.

mod companions;
mod extending;
mod stored;
mod support;
mod tensors;
mod training;
mod typed;
