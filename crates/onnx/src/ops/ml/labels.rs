//! Categories and labels, which may be strings, and so are looked up on the host.

use std::collections::HashMap;

use rushlight::{DType, Device, Result, Tensor};

use crate::error::{bail, ensure};
use crate::ops::{Call, Operator, many, plain};
use crate::{ElementType, Value};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    many("ai.onnx.ml.LabelEncoder", encode),
    plain("ai.onnx.ml.OneHotEncoder", |n| {
        let categories = list(n, ["cats_strings", "cats_int64s", "", ""])?;
        let places = places(&categories, n.value(0)?)?;
        let count = categories.array()?.0.numel();
        if n.int("zeros", 1) == 0 {
            let unknown = places.eq(count)?.any(..)?.item::<bool>()?;
            ensure!(!unknown, Argument, "a value is none of the categories");
        }
        places.unsqueeze(-1)?.eq(Tensor::arange(count)?)?.to(DType::F32)
    }),
];

/// A vector that is one of four attributes: strings, integers, floats or a tensor.
fn list(n: &Call, [strings, ints, floats, tensor]: [&'static str; 4]) -> Result<Value> {
    Device::cpu().scope(|| {
        match (n.strings(strings), n.ints(ints), n.floats(floats), n.stored(tensor)) {
            (Some(items @ [_, ..]), ..) => Value::strings(items.to_vec(), &[items.len()]),
            (_, Some(items @ [_, ..]), ..) => Ok(Tensor::from_slice(items, items.len())?.into()),
            (.., Some(items @ [_, ..]), _) => Ok(Tensor::from_slice(items, items.len())?.into()),
            (.., Some(value)) => value.map(&mut |x| x.reshape(-1)),
            _ => bail!(Format, "it has neither {strings} nor {ints}"),
        }
    })
}

/// A classifier's labels. The two classifiers have their own names for those that are `integers`.
pub(super) fn of_classes(n: &Call, integers: &'static str) -> Result<Value> {
    list(n, ["classlabels_strings", integers, "", ""])
}

/// The item of a vector at each of `places`.
pub(super) fn picked(items: &Value, places: &Tensor) -> Result<Value> {
    let is_text = items.element_type() == Some(ElementType::String);
    let device = if is_text { Device::cpu() } else { places.device() };
    let flat = places.to(device)?.reshape(places.numel())?;
    items.map(&mut |items| items.to(device)?.index_select(0, &flat)?.reshape(places.shape()))
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Text(String),
    Integer(i64),
    Float(u32),
}

/// The elements of `value`, in the kind of type that `like` has.
fn keys(value: &Value, like: ElementType) -> Result<Vec<Key>> {
    if like == ElementType::String {
        return Ok(value.to_strings()?.into_iter().map(Key::Text).collect());
    }
    let x = value.tensor()?;
    if !like.dtype().is_floating_point() {
        return Ok(x.to(DType::I64)?.to_vec()?.into_iter().map(Key::Integer).collect());
    }
    // All NaNs are one key, and so are both zeros.
    let key = |x: f32| Key::Float(if x.is_nan() { f32::NAN } else { x + 0.0 }.to_bits());
    Ok(x.to(DType::F32)?.to_vec()?.into_iter().map(key).collect())
}

/// Where each element of `x` is among the `known`; or else their number.
fn places(known: &Value, x: &Value) -> Result<Tensor> {
    let (vector, element) = known.array()?;
    let wanted = keys(x, element)?;
    let count = vector.numel() as i64;
    let table: HashMap<Key, i64> = keys(known, element)?.into_iter().zip(0..).collect();
    let places = Vec::from_iter(wanted.iter().map(|key| *table.get(key).unwrap_or(&count)));
    Tensor::from_slice(&places, x.array()?.0.shape())
}

fn encode(n: &Call) -> Result<Vec<Value>> {
    ensure!(n.opset > 1, Unsupported, "version 1 is not supported");
    let known = list(n, ["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"])?;
    let items = list(n, ["values_strings", "values_int64s", "values_floats", "values_tensor"])?;
    ensure!(known.shape() == items.shape(), Format, "the keys and the values differ in number");
    let places = places(&known, n.value(0)?)?;
    let element = items.array()?.1;
    let table = Device::cpu().scope(|| {
        let default = match n.stored("default_tensor") {
            Some(given) => given.map(&mut |x| x.reshape(1))?,
            None if element == ElementType::String => {
                Value::strings(vec![n.string("default_string").unwrap_or("_Unused").into()], &[1])?
            }
            None if element.dtype().is_floating_point() => {
                Value::typed(&Tensor::full([1], n.float("default_float", -0.0))?, element)?
            }
            None => Value::typed(&Tensor::new([n.int("default_int64", -1)]), element)?,
        };
        Value::joined(&[items, default], Device::cpu(), |parts| Tensor::cat(parts, 0))
    })?;
    Ok(vec![picked(&table, &places)?])
}
