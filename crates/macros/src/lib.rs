//! Rushlight's derive macros. Use them through the `rushlight` crate.

use proc_macro::TokenStream;

mod module;
mod tensors;

/// Implements `Module` by visiting each field in order, under its own name.
///
/// Tuple fields go by number. An enum visits the fields of its active variant, and a variant
/// that wraps one value adds nothing to that value's names.
///
/// | On a field | Effect |
/// |---|---|
/// | `#[module(skip)]` | The field holds no state, and its type need not be a `Module`. |
/// | `#[module(rename = "name")]` | The field goes by `name` in saved files. |
/// | `#[module(flatten)]` | The field's own children appear in its place. |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    syn::parse(input).and_then(module::derive).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a compiled function, or one under `vmap`, take and return a struct. Each field is a tensor,
/// a number, or anything else that such a function can return.
#[proc_macro_derive(Tensors)]
pub fn derive_tensors(input: TokenStream) -> TokenStream {
    syn::parse(input)
        .and_then(tensors::derive)
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
