//! The generated part of `kernels/projections.cu`: a function for each part, which a warp calls
//! for one of its *points*. A point is an element of the part's shape, for every row at once.

use std::cmp::Reverse;
use std::fmt::Write;

use rushlight_kernel::projections::{Part, Product};
use rushlight_kernel::{DType, Layout, Quant, Result};
use rushlight_render::{Space, lift_constants, statements};

use super::dialect::{Cuda, stored};
use super::fields::Fields;
use super::quantized::alignment;
use super::view::position;
use super::{View, declined};

/// `x` is the kernel's `Rows`, and `choice` is the weight that an index picked.
const PARAMETERS: &str = "const Args& a, const X& x, idx point, idx choice";

/// One weight of the call.
pub struct Weight<'a> {
    pub format: Option<Quant>,
    pub view: &'a View,
}

impl Weight<'_> {
    /// The number of columns in its product, and how far apart their weights lie.
    fn columns(&self) -> (usize, isize) {
        match (self.format, self.view.shape()) {
            (Some(_), &[.., columns, blocks, bytes]) => (columns, (blocks * bytes) as isize),
            (_, shape) => (shape[1], self.view.layout.strides[1]),
        }
    }

    /// The method of `Rows` that multiplies by it.
    fn method(&self) -> String {
        let Some(format) = self.format else { return "times".into() };
        let length = format.block_len();
        let bytes = format.block_bytes();
        format!("template times<{format:?}, {length}, {bytes}, {}>", alignment(format, self.view))
    }
}

pub struct ProjectionSource<'a> {
    rows: usize,
    weights: Vec<Weight<'a>>,
    args: &'a mut Fields,
    /// The points of each part so far.
    points: Vec<usize>,
    text: String,
}

impl<'a> ProjectionSource<'a> {
    /// Adds the weights to `args`, as it will each part's operands.
    pub fn new(rows: usize, weights: Vec<Weight<'a>>, args: &'a mut Fields) -> Self {
        for (number, weight) in weights.iter().enumerate() {
            let (columns, step) = weight.columns();
            args.pointer(&format!("w{number}"), weight.view);
            args.count(&format!("w{number}_columns"), columns);
            args.stride(&format!("w{number}_step"), step);
        }
        Self { rows, weights, args, points: Vec::new(), text: String::new() }
    }

    /// The points of all the parts.
    pub fn points(&self) -> usize {
        self.points.iter().sum()
    }

    /// Adds a part. `amount` is the shift of its write.
    pub fn add(
        &mut self,
        part: &Part,
        inputs: &[View],
        amount: Option<&View>,
        outputs: &[View],
    ) -> Result<()> {
        let name = format!("p{}", self.points.len());
        let placed = |output: &View| match &part.write {
            Some(write) => output.with(write.region.clone()),
            None => output.clone(),
        };
        let views: Vec<_> = inputs.iter().cloned().chain(outputs.iter().map(placed)).collect();
        let unsuited = || declined("projection", "whose map mixes rows");
        let columns = self.coordinates(&part.products, 1).ok_or_else(unsuited)?;
        let (row_dims, column_dims) = self.split_dims(&part.products).ok_or_else(unsuited)?;

        // The operands of the walks: each product's column, then the views, then the counters.
        let others = views.iter().map(|view| &view.layout).chain(&part.map.counters);
        let layouts: Vec<_> = columns.iter().chain(others).collect();
        let points = Space::new(&layouts, column_dims);
        self.args.walk(&format!("{name}_rows"), &Space::new(&layouts, row_dims));
        self.args.walk(&format!("{name}_points"), &points);
        self.points.push(points.numel());

        _ = writeln!(self.text, "template <class X> DEVICE void {name}({PARAMETERS}) {{");
        _ = writeln!(self.text, "    const auto place = a.{name}_points.at(point);");
        for (n, (product, column)) in part.products.iter().zip(&columns).enumerate() {
            self.args.count(&format!("{name}_first{n}"), column.offset);
            let w = format!("a.w{}", product.weight);
            let method = self.weights[product.weight].method();
            let column = format!("choice * {w}_columns + a.{name}_first{n} + place.offset[{n}]");
            _ = writeln!(
                self.text,
                "    const f32 v{n} = x.{method}({w} + ({column}) * {w}_step);"
            );
        }
        self.text += "    if (!x.has_own()) return;\n";
        _ = writeln!(self.text, "    const auto at = a.{name}_rows.at(x.own()).moved_by(place);");
        let mut moved = String::new();
        if let Some((write, amount)) = part.write.as_ref().zip(amount) {
            self.args.pointer(&format!("{name}_shift"), amount);
            self.args.scalar(&format!("{name}_size"), write.shift.size, DType::I64);
            self.args.count(&format!("{name}_stride"), write.shift.stride);
            let is_valid = format!("check_index(a.state, *a.{name}_shift, a.{name}_size)");
            _ = writeln!(self.text, "    if (!{is_valid}) return;");
            moved = format!(" + (idx)*a.{name}_shift * a.{name}_stride");
        }
        self.run_map(&name, part, &views, &moved);
        self.text += "}\n";
        Ok(())
    }

    /// Loads the map's other inputs, which are the first of `views`, and stores to the rest.
    fn run_map(&mut self, name: &str, part: &Part, views: &[View], moved: &str) {
        let (program, constants) = lift_constants(&part.map.program);
        for (n, constant) in constants.iter().enumerate() {
            self.args.scalar(&format!("{name}_k{n}"), constant.value, constant.dtype);
        }
        for (n, view) in views.iter().enumerate() {
            self.args.pointer(&format!("{name}_v{n}"), view);
        }
        for (n, counter) in part.map.counters.iter().enumerate() {
            self.args.scalar(&format!("{name}_c{n}"), counter.offset, DType::I64);
        }
        let products = part.products.len();
        let inputs = part.map.program.inputs;
        let input = |n: usize| match n {
            _ if n < products => format!("v{n}"),
            _ if n < inputs => format!("widen(a.{name}_v{}[at.offset[{n}]])", n - products),
            _ => format!("a.{name}_k{}", n - inputs),
        };
        let counter =
            |n| format!("add(a.{name}_c{n}, (i64)at.offset[{}])", products + views.len() + n);
        let body = statements(&Cuda, &program, input, counter);
        self.text += &body.text;
        for (n, result) in (inputs - products..).zip(&body.results) {
            let place = format!("a.{name}_v{n}[at.offset[{}]{moved}]", products + n);
            _ = writeln!(self.text, "    {place} = narrow<{}>({result});", stored(views[n].dtype));
        }
    }

    /// For each product, the layout whose address is an element's position along `dim` of `[m, n]`.
    fn coordinates(&self, products: &[Product], dim: usize) -> Option<Vec<Layout>> {
        let coordinate = |product: &Product| {
            let shape = [self.rows, self.weights[product.weight].columns().0];
            position(&shape, dim).seen_as(&Layout::contiguous(&shape), &product.layout)
        };
        products.iter().map(coordinate).collect()
    }

    /// The dimensions that count through all the rows in order, and the others. All the products of
    /// an element must be of one row.
    fn split_dims(&self, products: &[Product]) -> Option<(Vec<usize>, Vec<usize>)> {
        let all = self.coordinates(products, 0)?;
        let row = &all[0];
        let (mut row_dims, others): (Vec<_>, Vec<_>) =
            (0..row.rank()).partition(|&dim| row.strides[dim] != 0);
        row_dims.sort_by_key(|&dim| Reverse(row.strides[dim]));
        let rows = Space::new(&[row], row_dims.iter().copied());
        let is_in_order = rows.rank() == 1 && (self.rows == 1 || rows.inner_stride(0) == 1);
        let fits = is_in_order && rows.numel() == self.rows && all.iter().all(|x| x.matches(row));
        fits.then_some((row_dims, others))
    }

    /// Defines `run_part`, whose points are those of each part in turn.
    pub fn functions(mut self) -> String {
        _ = writeln!(self.text, "template <class X> DEVICE void run_part({PARAMETERS}) {{");
        for n in 0..self.points.len() {
            let count = format!("a.p{n}_points.count");
            _ = writeln!(self.text, "    if (point < {count}) return p{n}(a, x, point, choice);");
            _ = writeln!(self.text, "    point -= {count};");
        }
        self.text + "}\n"
    }
}
