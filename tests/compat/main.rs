//! Each release's programs, in one binary, since each binary costs a link.

// As the manifest says, even where the command line denies warnings.
#![allow(warnings)]

#[path = "0.1/main.rs"]
mod release_0_1;
#[path = "0.2/main.rs"]
mod release_0_2;
// The programs of 0.1 look for it at the root.
#[path = "0.1/support.rs"]
mod support;
