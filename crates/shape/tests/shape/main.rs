//! The algebra and its rules, with no Rushlight tensor in sight.

mod arithmetic;
mod ndarray;
