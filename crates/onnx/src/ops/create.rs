//! Constants, ranges, casts and random numbers.

use rushlight::{DType, Device, Result, Tensor};

use super::{Call, Operator, along, many, plain, same};
use crate::error::{bail, ensure};
use crate::graph::{Attribute, Node};
use crate::{ElementType, Value, minifloat};

pub(super) const OPERATORS: &[Operator] = &[
    many("Constant", |_| bail!(Format, "a constant has one output")),
    many("Identity", |n| n.rest(0)),
    many("ConstantOfShape", |n| {
        let value = n.stored("value").cloned().unwrap_or_else(|| Tensor::new(0f32).into());
        let shape = shape(&n.read(0)?)?;
        Ok(vec![value.map(&mut |value| value.reshape(())?.expand(&shape))?])
    }),
    same("Range", range),
    many("EyeLike", |n| {
        let [rows, columns] = n.x(0)?.sizes()?.map(Tensor::arange);
        let eye = columns?.try_sub(rows?.unsqueeze(1)?)?.eq(n.int("k", 0))?;
        typed(n, &eye, n.element(0)?)
    }),
    many("OneHot", one_hot),
    many("Cast", |n| cast(n, ElementType::from_code(n.int("to", 0))?)),
    many("CastLike", |n| cast(n, n.element(1)?)),
    many("RandomUniform", |n| {
        uniform(n, &shape(n.ints("shape").unwrap_or_default())?, ElementType::F32)
    }),
    many("RandomNormal", |n| {
        normal(n, &shape(n.ints("shape").unwrap_or_default())?, ElementType::F32)
    }),
    many("RandomUniformLike", |n| uniform(n, n.x(0)?.shape(), n.element(0)?)),
    many("RandomNormalLike", |n| normal(n, n.x(0)?.shape(), n.element(0)?)),
    many("Bernoulli", |n| typed(n, &n.x(0)?.bernoulli()?, n.element(0)?)),
    plain("Multinomial", |n| {
        let drawn =
            n.x(0)?.softmax(-1)?.multinomial_with_replacement(n.count("sample_size", Some(1))?)?;
        drawn.to(n.element_named("dtype")?.map_or(DType::I32, ElementType::dtype))
    }),
    many("Dropout", dropout),
];

/// The value of a `Constant` node.
pub(crate) fn constant(node: &Node) -> Result<Value> {
    Ok(match node.attributes.first().map(|attribute| &attribute.1) {
        Some(Attribute::Value(value)) => value.clone(),
        Some(&Attribute::Int(value)) => Tensor::new(value).into(),
        Some(&Attribute::Float(value)) => Tensor::new(value).into(),
        Some(Attribute::Ints(values)) => Tensor::from_slice(values, values.len())?.into(),
        Some(Attribute::Floats(values)) => Tensor::from_slice(values, values.len())?.into(),
        Some(Attribute::Text(value)) => Value::strings(vec![value.clone()], &[])?,
        Some(Attribute::Texts(values)) => Value::strings(values.clone(), &[values.len()])?,
        _ => bail!(Format, "the constant {:?} has no value", node.name),
    })
}

pub(super) fn shape(sizes: &[i64]) -> Result<Vec<usize>> {
    let size =
        |&size: &i64| usize::try_from(size).or_else(|_| bail!(Shape, "{sizes:?} is not a shape"));
    sizes.iter().map(size).collect()
}

/// `x` in the type that the attribute `dtype` names.
fn typed(n: &Call, x: &Tensor, default: ElementType) -> Result<Vec<Value>> {
    Ok(vec![Value::typed(x, n.element_named("dtype")?.unwrap_or(default))?])
}

fn range(n: &Call) -> Result<Tensor> {
    let dtype = n.element(0)?.dtype();
    let [start, limit, delta] = [0, 1, 2].map(|input| n.value(input)?.tensor()?.reshape(()));
    let start = start?;
    let limit = limit?;
    let delta = delta?;
    let span = limit.to(dtype.widened())?.try_sub(&start)?;
    let count = (span.item::<f64>()? / delta.item::<f64>()?).ceil();
    ensure!(
        count < i64::MAX as f64 && delta.item::<f64>()? != 0.0,
        Argument,
        "the range never ends"
    );
    let steps = Tensor::arange_as(0, count.max(0.0) as i64, 1, dtype.widened())?;
    super::zip([&steps, &start, &delta], |[step, start, delta]| start + step * delta)?.to(dtype)
}

fn one_hot(n: &Call) -> Result<Vec<Value>> {
    let indices = n.x(0)?.to(DType::I64)?;
    let depth = n.size(1, "the depth")?;
    let axis = n.axis(-1, indices.rank() + 1)?;
    let wraps = n.opset >= 11;
    let indices = indices.map(|i| (i.lt(0) & wraps).select(i + depth, i)).unsqueeze(axis)?;
    let hot = indices.eq(along(&Tensor::arange(depth)?, axis, indices.rank())?)?;
    let choose = |pair: &Tensor| {
        let pair = pair.to(n.device)?.reshape(2)?;
        hot.where_(pair.select(0, 1)?, pair.select(0, 0)?)
    };
    Ok(vec![n.value(2)?.map(&mut |pair| choose(pair))?])
}

fn cast(n: &Call, to: ElementType) -> Result<Vec<Value>> {
    let from = n.element(0)?;
    let saturate = n.int("saturate", 1) != 0;
    if from == to {
        return Ok(vec![n.value(0)?.clone()]);
    } else if from == ElementType::String || to == ElementType::String {
        return Ok(vec![super::text::cast(n.value(0)?, to)?]);
    }
    let x = from.before_cast(n.x(0)?, to)?;
    let result = match to {
        ElementType::F8E8M0 => minifloat::to_power_of_two(
            &x,
            n.choice("round_mode", &["up", "down", "nearest"])?,
            saturate,
        ),
        _ => to.convert(&x, saturate),
    };
    Ok(vec![Value::held(result?, to)])
}

fn uniform(n: &Call, shape: &[usize], default: ElementType) -> Result<Vec<Value>> {
    let low = n.float("low", 0.0);
    let high = n.float("high", 1.0);
    typed(n, &Tensor::rand(shape)?.map(|x| x * (high - low) + low), default)
}

fn normal(n: &Call, shape: &[usize], default: ElementType) -> Result<Vec<Value>> {
    let mean = n.float("mean", 0.0);
    let scale = n.float("scale", 1.0);
    typed(n, &Tensor::randn(shape)?.map(|x| x * scale + mean), default)
}

/// It drops if its input says so or, lacking that input, while the module is training.
fn dropout(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let mask_type = if n.opset < 10 { x.dtype() } else { DType::Bool };
    if !n.item(2)?.unwrap_or(n.run.training) {
        return super::values([x.clone(), x.ones_like().to(mask_type)?]);
    }
    let ratio = n.item(1)?.unwrap_or(n.float("ratio", 0.5));
    let scales = x.ones_like().dropout(ratio, true)?;
    super::values([x.try_mul(&scales)?, scales.ne(0)?.to(mask_type)?])
}

/// Sizes as a vector on the host.
pub(super) fn vector(sizes: &[usize]) -> Result<Tensor> {
    let sizes = crate::memory::collect(sizes.iter().map(|&size| size as i64))?;
    Device::cpu().scope(|| Tensor::from_slice(&sizes, sizes.len()))
}
