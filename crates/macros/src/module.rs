//! `#[derive(Module)]`: a `match` on `self` whose arms hand each field to the visitor.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields, LitStr, Member, Result, Type};

/// How a field is visited.
enum Role {
    Skip,
    Flatten,
    Child(String),
}

pub fn derive(input: DeriveInput) -> Result<TokenStream> {
    only_on_fields(&input.attrs)?;
    let mut visited = Vec::new();
    let mut arms = Vec::new();
    match &input.data {
        Data::Struct(data) => arms.push(arm(quote!(Self), &data.fields, false, &mut visited)?),
        Data::Enum(data) => {
            for variant in &data.variants {
                only_on_fields(&variant.attrs)?;
                let name = &variant.ident;
                let fields = &variant.fields;
                let wrapper = matches!(fields, Fields::Unnamed(_)) && fields.len() == 1;
                arms.push(arm(quote!(Self::#name), fields, wrapper, &mut visited)?);
            }
        }
        Data::Union(data) => {
            return Err(Error::new(data.union_token.span, "a union cannot be a `Module`"));
        }
    }

    let (arms, unsharing): (Vec<_>, Vec<_>) = arms.into_iter().unzip();
    let name = &input.ident;
    let (parameters, arguments, clause) = input.generics.split_for_impl();
    let written = clause.iter().flat_map(|clause| &clause.predicates);
    let added = visited.into_iter().filter(|ty| needs_bound(ty, &input));
    let visitor = visitor();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::rushlight::nn::Module for #name #arguments
        where #(#written,)* #(#added: ::rushlight::nn::Module,)*
        {
            fn visit(&self, #visitor: &mut ::rushlight::nn::Visitor<'_>) {
                match *self { #(#arms)* }
            }

            fn try_clone(&self) -> ::core::option::Option<Self> where Self: ::core::marker::Sized {
                #[allow(unused_imports)]
                use ::rushlight::__private::NotClone as _;
                ::rushlight::__private::Probe(self).cloned()
            }

            fn unshare(&mut self, __copies: &::rushlight::__private::Copies) {
                match *self { #(#unsharing)* }
            }
        }
    })
}

/// The arms of `visit` and `unshare` for one struct or variant. Adds the types of the fields that
/// they reach to `visited`.
fn arm<'a>(
    path: TokenStream,
    fields: &'a Fields,
    wrapper: bool,
    visited: &mut Vec<&'a Type>,
) -> Result<(TokenStream, TokenStream)> {
    let mut members = Vec::new();
    let mut values = Vec::new();
    let mut calls = Vec::new();
    let mut names = Vec::new();
    let visitor = visitor();
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        // With the span of the field's type, "does not implement `Module`" points at that field.
        let span = field.ty.span();
        let value = format_ident!("__field{index}", span = span);
        let unmarked = match &member {
            _ if wrapper => Role::Flatten,
            Member::Named(name) => Role::Child(name.unraw().to_string()),
            Member::Unnamed(_) => Role::Child(index.to_string()),
        };
        calls.push(match marked_role(field)?.unwrap_or(unmarked) {
            Role::Skip => continue,
            Role::Flatten => {
                quote_spanned!(span=> ::rushlight::nn::Module::visit(#value, #visitor))
            }
            Role::Child(name) if names.contains(&name) => {
                return Err(Error::new_spanned(field, format!("two fields are named `{name}`")));
            }
            Role::Child(name) => {
                names.push(name.clone());
                quote_spanned!(span=> #visitor.child(#name, #value))
            }
        });
        members.push(member);
        values.push(value);
        visited.push(&field.ty);
    }
    let visit = quote!(#path { #(#members: ref #values,)* .. } => { #(#calls;)* });
    let unshare = quote!(#path { #(#members: ref mut #values,)* .. } => {
        #(::rushlight::nn::Module::unshare(#values, __copies);)*
    });
    Ok((visit, unshare))
}

fn visitor() -> Ident {
    Ident::new("__visitor", Span::call_site())
}

fn marked_role(field: &Field) -> Result<Option<Role>> {
    let mut role = None;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            let chosen = match option.path.require_ident()?.to_string().as_str() {
                "skip" => Role::Skip,
                "flatten" => Role::Flatten,
                "rename" => match option.value()?.parse::<LitStr>()?.value() {
                    name if name.is_empty() => return Err(option.error("the name is empty")),
                    name => Role::Child(name),
                },
                _ => return Err(option.error("expected `skip`, `flatten` or `rename = \"name\"`")),
            };
            match role.replace(chosen) {
                None => Ok(()),
                Some(_) => Err(option.error("a field takes one of `skip`, `flatten` and `rename`")),
            }
        })?;
    }
    Ok(role)
}

fn only_on_fields(attributes: &[Attribute]) -> Result<()> {
    match attributes.iter().find(|attribute| attribute.path().is_ident("module")) {
        Some(found) => Err(Error::new_spanned(found, "`#[module(..)]` belongs on a field")),
        None => Ok(()),
    }
}

/// Whether `ty` depends on a type parameter. A recursive field gets no bound, since proving it
/// would need the very implementation that it guards.
fn needs_bound(ty: &Type, input: &DeriveInput) -> bool {
    let tokens = ty.to_token_stream();
    let is_parameter = |word: &Ident| input.generics.type_params().any(|p| p.ident == *word);
    let is_own_name = |word: &Ident| *word == input.ident || word == "Self";
    mentions(tokens.clone(), &is_parameter) && !mentions(tokens, &is_own_name)
}

/// Whether a path in `tokens` starts with a wanted word. `nn::Block<T>` does not mention `Block`.
fn mentions(tokens: TokenStream, wanted: &dyn Fn(&Ident) -> bool) -> bool {
    let mut within_path = false;
    tokens.into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(word) => !within_path && wanted(word),
            TokenTree::Group(group) => mentions(group.stream(), wanted),
            _ => false,
        };
        within_path = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
        found
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn misuse_is_explained() {
        for (source, expected) in [
            ("union U { a: u8 }", "a union cannot"),
            ("#[module(skip)] struct S;", "belongs on a field"),
            ("enum E { #[module(skip)] A }", "belongs on a field"),
            ("struct S { #[module(ignore)] a: A }", "expected `skip`"),
            ("struct S { #[module(skip, flatten)] a: A }", "takes one of"),
            ("struct S { #[module(rename = \"\")] a: A }", "is empty"),
            ("struct S { a: A, #[module(rename = \"a\")] b: A }", "two fields are named `a`"),
        ] {
            let message = super::derive(syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(message.contains(expected), "{source}: {message}");
        }
    }
}
