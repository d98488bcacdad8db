//! Option structs, written as tables.

/// A struct of options with private fields, a `Default`, and a by-value setter for each field.
macro_rules! options {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[must_use]
        pub struct $name {
            $($field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            $crate::options::setters! {$(
                $(#[$doc])*
                #[doc = concat!("\n\nBy default `", stringify!($default), "`.")]
                $field: $type,
            )*}
        }
    };
}

/// A by-value setter for each listed field.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $field(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

pub(crate) use {options, setters};
