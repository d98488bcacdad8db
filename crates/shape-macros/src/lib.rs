//! The notation for dimensions, and the tables behind their arithmetic. Use it through the
//! `rushlight-shape` crate.

use proc_macro::TokenStream;

mod notation;
mod tables;

/// Sizes below this are one constant in a type. Checking the table for overlaps takes the square
/// of its length: under 2 seconds here, and over 6 at 10,000.
const PLAIN: u64 = 5000;

/// `krate; a, b * 2` as a tuple of dimensions.
#[proc_macro]
pub fn shape(input: TokenStream) -> TokenStream {
    notation::expand(input, notation::Parser::shape)
}

/// `krate; b * 2` as one dimension.
#[proc_macro]
pub fn dim(input: TokenStream) -> TokenStream {
    notation::expand(input, notation::Parser::dim)
}

/// `krate; A, B = 2 * A` as one declaration for each. A macro by example would recurse once for
/// each token.
#[proc_macro]
pub fn dims(input: TokenStream) -> TokenStream {
    notation::expand(input, notation::Parser::declarations)
}

/// The sum, difference, product and order of each pair of digits.
#[proc_macro]
pub fn digit_tables(_: TokenStream) -> TokenStream {
    tables::digits().parse().expect("the tables are valid Rust")
}

/// The tables from constants to digits, and back.
#[proc_macro]
pub fn number_tables(_: TokenStream) -> TokenStream {
    tables::numbers().parse().expect("the tables are valid Rust")
}

/// The types `_000` to `_999`.
#[proc_macro]
pub fn digit_groups(_: TokenStream) -> TokenStream {
    tables::groups().parse().expect("the tables are valid Rust")
}
