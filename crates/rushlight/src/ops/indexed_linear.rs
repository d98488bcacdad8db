//! A linear map whose weight is chosen row by row. Rows that chose alike are multiplied together,
//! so the work does not grow with the number of weights.

use alloc::vec::Vec;

use rushlight_kernel::{Reduction, Shape};

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::Tensors;
use crate::tensor::shape::{check_size, expands_to};
use crate::{BlockFormat, DType, Quantized, Result, Tensor, trace};

impl Tensor {
    /// [`linear`](Self::linear), where each row uses the weight and bias that `index` picks from
    /// `weights [choices, outputs, inputs]` and `biases [choices, outputs]`.
    ///
    /// The rows broadcast to the shape of `index`, and the result is that shape and `outputs`.
    /// Run eagerly, it waits for the index; compiled, it does not, but copies the chosen weights,
    /// unless they are [quantised](crate::Quantized).
    #[doc(alias = "gather_mm", alias = "grouped_mm")]
    #[track_caller]
    pub fn indexed_linear(
        &self,
        index: &Tensor,
        weights: &Tensor,
        biases: Option<&Tensor>,
    ) -> Result<Self> {
        op("indexed_linear", || {
            let &[choices, outputs, inputs] = weights.shape() else {
                bail!(
                    Shape,
                    "expected weights of [choices, outputs, inputs], not {:?}",
                    weights.shape()
                );
            };
            let with_last = |last| index.shape().iter().copied().chain([last]).collect::<Shape>();
            let found = self.shape();
            let expected = with_last(inputs);
            let fits = found.last() == Some(&inputs) && expands_to(found, &expected);
            ensure!(
                fits,
                Shape,
                "the index and the weights need rows of {expected:?}, not {found:?}"
            );
            if let Some(found) = biases.map(Tensor::shape) {
                let expected = [choices, outputs];
                ensure!(found == expected, Shape, "expected biases of {expected:?}, not {found:?}");
            }
            check_size(&expected).and(check_size(&with_last(outputs)))?;

            let rows = self.expanded(&expected)?.reshaped(&[index.numel(), inputs])?;
            let choice = index.as_index()?.reshaped(&[index.numel()])?;
            let stack = Stack { weights, biases };
            match rows.indexed_on_blocks(&choice, weights)? {
                Some(products) => stack.biased(products, &choice),
                None if trace::is_tracing() || choice.is_batched() || index.numel() == 0 => {
                    stack.in_blocks(&rows, &choice)
                }
                None => stack.in_groups(&rows, &choice),
            }?
            .reshaped(&with_last(outputs))
        })
    }
}

/// The named op on quantised weights, as [`define`](super::define) needs it.
pub(super) fn define(format: BlockFormat, inputs: &[Tensor]) -> Result<Tensors> {
    let rows = &inputs[0];
    let choice = &inputs[2];
    let weights = Quantized::of_blocks(format, &inputs[1]).to_tensor().cast(rows.dtype())?;
    let products = Stack { weights: &weights, biases: None }.in_blocks(rows, choice)?;
    Ok(Tensors::from_elem(products, 1))
}

struct Stack<'a> {
    weights: &'a Tensor,
    biases: Option<&'a Tensor>,
}

impl Stack<'_> {
    /// Reads the choices, and runs one product for each weight that is chosen, where it lies.
    fn in_groups(&self, rows: &Tensor, choice: &Tensor) -> Result<Tensor> {
        let choice = choice.to_vec::<i64>()?;
        let choices = self.weights.shape()[0];
        if let Some(wrong) = choice.iter().find(|&&i| !(0..choices as i64).contains(&i)) {
            bail!(Index, "index {wrong} is out of range for {choices} weights");
        }
        let mut order = crate::host::collect((0..choice.len()).map(|row| row as i64))?;
        order.sort_unstable_by_key(|&row| (choice[row as usize], row));
        let mut places = crate::host::filled(order.len(), 0)?;
        order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        let upload = |list: &[i64]| rows.device().scope(|| Tensor::from_slice(list, list.len()));

        let sorted = rows.index_select(0, &upload(&order)?)?;
        let mut start = 0;
        let mut results = Vec::new();
        for group in order.chunk_by(|&a, &b| choice[a as usize] == choice[b as usize]) {
            let own = |all: &Tensor| all.select(0, choice[group[0] as usize]);
            let weight = own(self.weights)?;
            let bias = self.biases.map(own).transpose()?;
            results.push(sorted.sliced(0, start, group.len(), 1).linear(&weight, bias.as_ref())?);
            start += group.len();
        }
        Tensor::cat(&results, 0)?.index_select(0, &upload(&places)?)
    }

    /// With shapes that do not depend on the choices, as a plan needs. Rows go into blocks of one
    /// size, each for one weight. Padding the last block of each at most doubles the work.
    fn in_blocks(&self, rows: &Tensor, choice: &Tensor) -> Result<Tensor> {
        let ([count, inputs], choices) = (rows.sizes()?, self.weights.shape()[0]);
        if crate::trace::arrays::sizes_vary() {
            return self.through_all(rows, choice);
        }
        if count <= choices || choices == 0 {
            return self.products(&rows.unsqueeze(1)?, choice)?.without(&[1]);
        }
        let size = count.div_ceil(choices);
        let blocks = (count + choices * (size - 1)) / size;
        let device = rows.device();
        let column = choice.unsqueeze(1)?;
        let so_far = column.eq(Tensor::positions(choices, device)?)?.cumsum(0)?;
        let needed = so_far.select(0, -1)?.map(|total| (total + (size - 1)) / size);
        let ends = needed.cumsum(0)?;
        let first = ends.try_sub(&needed)?.gathered(0, choice)?;
        let number = so_far.gathered(1, &column)?.without(&[1])?;
        let [place] =
            Tensor::zip_map([&first, &number], |[first, number]| [first * size + number - 1])?;
        // Blocks that are left over use the first weight, on zeros.
        let unfinished = Tensor::positions(blocks, device)?.unsqueeze(1)?.lt(&ends)?;
        let owner = unfinished.reduced(Reduction::ArgMax, &[1], DType::I64)?.without(&[1])?;

        let zeros = Tensor::filled(&[blocks * size, inputs], 0.into(), rows.dtype(), device)?;
        let padded = zeros.scatter_added(0, &place.spread_along(0, rows.shape())?, rows)?;
        let results = self.products(&padded.reshaped(&[blocks, size, inputs])?, &owner)?;
        results.flatten(0, 1)?.index_select(0, &place)
    }

    /// With the same steps for any number of rows, as an export needs: each row goes through every
    /// weight, and keeps one result.
    fn through_all(&self, rows: &Tensor, choice: &Tensor) -> Result<Tensor> {
        let all = rows.matmul(&self.weights.transposed(1, 2))?;
        let [_, count, outputs] = all.sizes()?;
        let index = choice.reshaped(&[1, count, 1])?.expanded(&[1, count, outputs])?;
        self.biased(all.gathered(0, &index)?.without(&[0])?, choice)
    }

    /// Each of `blocks` through the weight of its `owner`.
    fn products(&self, blocks: &Tensor, owner: &Tensor) -> Result<Tensor> {
        let products = blocks.matmul(&self.weights.index_select(0, owner)?.transposed(1, 2))?;
        self.biased(products, owner)
    }

    /// Adds the bias of its `owner` to each row or block of `products`.
    fn biased(&self, products: Tensor, owner: &Tensor) -> Result<Tensor> {
        let Some(biases) = self.biases else { return Ok(products) };
        let biases = biases.index_select(0, owner)?.autocast()?;
        products.expect_same_dtype(&biases)?;
        products.try_add(if products.rank() == 3 { biases.unsqueeze(1)? } else { biases })
    }
}
