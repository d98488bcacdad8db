//! `#[derive(Tensors)]`: a struct is taken apart field by field, and put together in that order.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Result};

pub fn derive(input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "only a struct can derive `Tensors`"));
    };
    let name = &input.ident;
    let members: Vec<_> = data.fields.members().collect();
    let (parameters, arguments, clause) = input.generics.split_for_impl();
    let written = clause.iter().flat_map(|clause| &clause.predicates);
    let types = input.generics.type_params().map(|parameter| &parameter.ident);
    let bounds = quote!(#(#written,)* #(#types: ::rushlight::Outputs + 'static,)*);
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::rushlight::Outputs for #name #arguments where #bounds {
            fn take_apart(&self, __flat: &mut ::rushlight::__private::Flat) {
                #(::rushlight::Outputs::take_apart(&self.#members, __flat);)*
            }

            fn rebuild(__flat: &mut ::rushlight::__private::Reader) -> Self {
                Self { #(#members: ::rushlight::Outputs::rebuild(__flat),)* }
            }
        }

        #[automatically_derived]
        impl #parameters ::rushlight::Argument for #name #arguments where #bounds {}
    })
}
