//! The tuned backend against the reference, at every level of SIMD that this machine has.

mod accuracy;
mod call;
mod large;
mod products;

use rushlight_cpu::{Level, backend_at};
use rushlight_suite::{NAMED_OPS, Options};

macro_rules! on_every_level {
    ($($family:ident)*) => {$(
        #[test]
        fn $family() {
            for level in Level::available() {
                println!("{level}");
                let options = Options { takes: NAMED_OPS, ..Options::default() };
                println!("{:?}", rushlight_suite::$family(backend_at(level), &options));
            }
        }
    )*};
}
on_every_level! {
    memory opcodes casts map reduce scan matmul gather scatter write_slice sort fold errors
    conv max_pool attention norm softmax cross_entropy dequantize quantized_matmul
}
