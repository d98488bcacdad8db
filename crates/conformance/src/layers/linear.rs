//! The fully connected layer.

use rushlight::nn;

use super::{Built, layer};
use crate::table::table;

table! { |a| -> Built;
    "Linear" => {
        let mut linear = nn::Linear::new(a.size("in_features")?, a.size("out_features")?)?;
        if !a.flag("bias") {
            linear.bias = None;
        }
        layer(linear)
    };
}
