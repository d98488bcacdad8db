//! The small backend against the reference.

use rushlight_micro::backend;
use rushlight_suite::Options;

rushlight_suite::suite!(backend(), Options { elements: 10_000, ..Options::default() });
