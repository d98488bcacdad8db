//! The transform: walks a float graph, and traces one that does the same in integers.
//!
//! A node that has a rule here gets a [`Form`], and no kernel yet. Any other runs as it is, on
//! values that are worked out from their forms. Where a rule needs bytes, the value is rounded to
//! the grid over its calibrated range. What was traced and never used is pruned.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_graph::{Graph, Node, ValueId, ValueSource, View};
use rushlight_kernel::{Map, Named, Op};

use super::calibration::Calibration;
use super::form::Form;
use super::graphs::{is_constant, is_integer_product};
use super::grid::{Bytes, Grid, STEPS};
use super::linear::Linear;
use super::numbers::shrunk;
use crate::compile::run_node;
use crate::tensor::Data;
use crate::{DType, Device, Result, Tensor, context, trace};

pub(super) struct Rewriter<'a> {
    pub graph: &'a Graph,
    /// Without it, only what is quantised already becomes integer arithmetic.
    pub calibration: Option<&'a Calibration>,
    values: Vec<Known>,
    /// For each value, how many nodes read it, or whether it escapes.
    pub readers: Vec<usize>,
    /// The nodes that are integer products.
    pub products: Vec<&'a Node>,
    /// The nodes that still compute in floats.
    pub left_in_floats: Vec<&'a Node>,
}

/// The ways in which a value has been computed so far. Each is laid out as the value is.
#[derive(Clone, Default)]
struct Known {
    tensor: Option<Tensor>,
    form: Option<Form>,
    bytes: Option<Bytes>,
}

impl<'a> Rewriter<'a> {
    /// Rewrites all of `graph`, on stand-ins for its inputs.
    pub fn run(
        graph: &'a Graph,
        calibration: Option<&'a Calibration>,
        inputs: Vec<Tensor>,
    ) -> Result<Self> {
        let mut rewriter = Self {
            graph,
            calibration,
            values: vec![Known::default(); graph.values.len()],
            readers: readers(graph),
            products: Vec::new(),
            left_in_floats: Vec::new(),
        };
        for (id, value) in graph.values.iter().enumerate() {
            if let ValueSource::Constant(buffer) = &value.source {
                let data = Data::Buffer(buffer.clone());
                rewriter.values[id].tensor =
                    Some(Tensor::of(value.spec.clone(), Device::cpu(), data));
            }
        }
        for (&value, input) in graph.inputs.iter().zip(inputs) {
            rewriter.define(value, input)?;
        }
        for node in &graph.nodes {
            context::at(node.site, || rewriter.node(node))?;
        }
        for check in &graph.checks {
            trace::keep_check(&rewriter.tensor(check)?);
        }
        Ok(rewriter)
    }

    fn node(&mut self, node: &'a Node) -> Result<()> {
        let output = &node.outputs[0];
        let is_empty = node.inputs.iter().chain([output]).any(|view| view.spec.layout.numel() == 0);
        let gives_one = node.outputs[1..].iter().all(|other| self.readers[other.value] == 0);
        let form = match node.op() {
            _ if is_empty || !gives_one => None,
            Some(Op::Map(map)) => self.map(map, node)?,
            Some(Op::Matmul(_) | Op::Named(Named::Conv(..))) => self.product(node)?,
            Some(Op::Reduce(reduction, map)) if map.is_identity() => {
                self.reduce(*reduction, node)?
            }
            Some(Op::Named(Named::MaxPool(window))) => self.max_pool(window, node)?,
            Some(Op::WriteSlice(write)) => self.write_slice(write, node)?,
            Some(Op::Gather { .. }) => self.gather(node)?,
            _ => None,
        };
        match form {
            Some(form) => self.values[output.value].form = Some(form),
            None => self.keep(node)?,
        }
        Ok(())
    }

    /// Runs a node as it is.
    fn keep(&mut self, node: &'a Node) -> Result<()> {
        let operands =
            node.inputs.iter().map(|view| self.tensor(view)).collect::<Result<Vec<_>>>()?;
        for (output, result) in node.outputs.iter().zip(run_node(self.graph, node, &operands)?) {
            self.define(output.value, result)?;
        }
        let output = &node.outputs[0];
        if is_integer_product(node) {
            let terms = node.inputs[1].spec.layout.numel() / output.spec.layout.shape[1];
            let greatest = terms as f64 * STEPS * -f64::from(i8::MIN);
            let sums = Linear::new(self.tensor(output)?, [-greatest, greatest])?;
            self.values[output.value].form = Some(Form::Linear(sums));
            self.products.push(node);
        } else if node.inputs.iter().any(|view| view.spec.dtype.is_floating_point()) {
            self.left_in_floats.push(node);
        }
        Ok(())
    }

    fn define(&mut self, value: ValueId, tensor: Tensor) -> Result<()> {
        if tensor.dtype() == DType::U8 {
            let bytes = Linear::new(tensor.clone(), [0.0, STEPS])?;
            self.values[value].form = Some(Form::Linear(bytes));
        }
        self.values[value].tensor = Some(tensor);
        Ok(())
    }

    /// What a view holds, in its own dtype.
    pub fn tensor(&mut self, view: &View) -> Result<Tensor> {
        let known = &mut self.values[view.value];
        if let (None, Some(form)) = (&known.tensor, &known.form) {
            known.tensor = Some(form.tensor(self.graph.values[view.value].spec.dtype)?);
        }
        Ok(known.tensor.as_ref().expect("a value from an earlier node").seen_by(view.spec.clone()))
    }

    /// Whether a view's value comes from integers.
    pub fn has_form(&self, view: &View) -> bool {
        self.values[view.value].form.is_some() && !self.is_reinterpreted(view)
    }

    fn is_reinterpreted(&self, view: &View) -> bool {
        view.spec.dtype != self.graph.values[view.value].spec.dtype
    }

    /// A view as exactly as it is known.
    pub fn form(&mut self, view: &View) -> Result<Option<Form>> {
        if is_constant(self.graph, view.value) {
            return Ok(Some(Form::Constant(shrunk(&self.tensor(view)?)?)));
        }
        let own = &self.graph.values[view.value].spec.layout;
        match &self.values[view.value].form {
            Some(form) if !self.is_reinterpreted(view) => form.seen(own, &view.spec.layout),
            _ => Ok(None),
        }
    }

    /// A view as bytes: exactly if it is on a grid, and otherwise on that over its range.
    pub fn bytes(&mut self, view: &View) -> Result<Option<Bytes>> {
        if self.is_reinterpreted(view) || is_constant(self.graph, view.value) {
            return Ok(None);
        }
        if self.values[view.value].bytes.is_none() {
            self.values[view.value].bytes = self.quantize(view.value)?;
        }
        let seen =
            |bytes: Bytes| Bytes { tensor: bytes.tensor.viewed(view.spec.layout.clone()), ..bytes };
        Ok(self.values[view.value].bytes.clone().map(seen))
    }

    fn quantize(&mut self, value: ValueId) -> Result<Option<Bytes>> {
        let form = self.values[value].form.clone();
        if let Some(Form::Linear(linear)) = &form
            && let Some(bytes) = linear.exact_bytes()?
        {
            return Ok(Some(bytes));
        }
        let Some(grid) = self.range(value).map(Grid::over) else { return Ok(None) };
        match form {
            Some(form) => form.quantized(grid),
            None => grid.quantize(&self.tensor(&self.graph.whole(value))?).map(Some),
        }
    }

    pub fn range(&self, value: ValueId) -> Option<[f64; 2]> {
        self.calibration?.ranges[value]
    }

    /// Tries the program on the inputs as they are, and then with one more of them as bytes each time.
    fn map(&mut self, map: &Map, node: &Node) -> Result<Option<Form>> {
        let is_one_map = map.program.inputs == node.inputs.len() && node.outputs.len() == 1;
        if !is_one_map || !node.inputs.iter().any(|view| self.has_form(view)) {
            return Ok(None);
        }
        let mut forms = Vec::new();
        for view in &node.inputs {
            // What several nodes read waits in memory, where it should be small.
            let is_shared = self.readers[view.value] > 1;
            let bytes = if is_shared { self.form_of_bytes(view)? } else { None };
            forms.push(if bytes.is_some() { bytes } else { self.form(view)? });
        }
        // The latest input is the likeliest to be fused with this node, so it goes last.
        let mut to_round: Vec<usize> = (0..forms.len()).collect();
        to_round.sort_by_key(|&input| core::cmp::Reverse(node.inputs[input].value));
        let output = &node.outputs[0].spec;
        loop {
            let mut found = None;
            if let Some(forms) = forms.iter().cloned().collect::<Option<Vec<_>>>()
                && let Some(form) = Form::through(&map.program, &forms)?
            {
                found = form.stored(output.dtype, &output.layout)?;
            }
            // Only one product can have this node as its epilogue.
            let is_good = found.as_ref().is_some_and(|form| form.wide_terms() <= 1);
            match to_round.pop() {
                Some(input) if !is_good => {
                    if let Some(bytes) = self.form_of_bytes(&node.inputs[input])? {
                        forms[input] = Some(bytes);
                    }
                }
                _ => return Ok(found),
            }
        }
    }

    fn form_of_bytes(&mut self, view: &View) -> Result<Option<Form>> {
        self.bytes(view)?.map(|bytes| Linear::of_bytes(bytes).map(Form::Linear)).transpose()
    }
}

fn readers(graph: &Graph) -> Vec<usize> {
    let mut readers = vec![0; graph.values.len()];
    for node in &graph.nodes {
        let mut read: Vec<ValueId> = node.inputs.iter().map(|view| view.value).collect();
        read.sort_unstable();
        read.dedup();
        for value in read {
            readers[value] += 1;
        }
    }
    for view in graph.escaping() {
        readers[view.value] = readers[view.value].max(1);
    }
    readers
}
