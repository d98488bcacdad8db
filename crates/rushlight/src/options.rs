//! Option structs, written as tables.

/// A by-value setter for each listed field. After `=>` comes what is stored, if not the argument.
#[doc(hidden)]
#[macro_export]
macro_rules! __setters {
    ($options:ty: $($(#[$doc:meta])* $field:ident: $argument:ty $(=> $stored:expr)?;)*) => {
        impl $options {$(
            $(#[$doc])*
            pub fn $field(mut self, $field: $argument) -> Self {
                $(let $field = $stored;)?
                self.$field = $field;
                self
            }
        )*}
    };
}

/// A whole struct of plain options: its fields, its `Default` and its [`setters`].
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

        $crate::options::setters! { $name: $(
            $(#[$doc])*
            #[doc = concat!("\n\nBy default `", stringify!($default), "`.")]
            $field: $type;
        )*}
    };
}

pub use __setters as setters;
pub(crate) use options;
