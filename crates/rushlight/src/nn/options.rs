//! The setters of option structs, as a table.

/// A by-value setter for each listed field. After `=>` comes what is stored, if not the argument.
macro_rules! setters {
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
pub(crate) use setters;
