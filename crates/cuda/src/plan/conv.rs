//! Convolution, through cuDNN on channels-last operands. Without cuDNN it is declined, and the
//! core turns it into a matmul.

use rushlight_kernel::epilogue::BiasActivation;
use rushlight_kernel::named::Conv;
use rushlight_kernel::{Layout, Map, Result};

use super::{Planner, Slot, View, declined};
use crate::dnn::{Convolution, Pass};

fn channels_last(view: &View) -> Layout {
    Convolution::layout(view.shape())
}

fn suits(view: &View) -> bool {
    let aligned = view.address().bytes.is_multiple_of(16);
    aligned && view.layout.permute(&[0, 2, 3, 1]).is_contiguous()
}

impl Planner<'_> {
    pub(super) fn conv(
        &mut self,
        pass: Pass,
        conv: &Conv,
        epilogue: Option<&Map>,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let dnn = self.libraries.and_then(|libraries| libraries.dnn());
        let dnn = dnn.ok_or_else(|| declined("convolution", "without cuDNN"))?;
        let first = self.readable(&inputs[0], suits(&inputs[0]), channels_last(&inputs[0]))?;
        let second = self.readable(&inputs[1], suits(&inputs[1]), channels_last(&inputs[1]))?;

        let y = &outputs[0];
        let dtype = first.dtype;
        let addends = match epilogue {
            Some(epilogue) => BiasActivation::recognize(&epilogue.program, 0, dtype)
                .filter(|form| form.activation.is_none())
                .map(|form| form.addends.into_vec()),
            None => Some(Vec::new()),
        };
        let addends = addends.filter(|addends| {
            let alike = addends.iter().all(|&input| inputs[2 + input].dtype == dtype);
            alike && addends.len() < 2 && outputs.len() == 1 && y.dtype == dtype
        });
        let result = match addends {
            Some(_) => self.writable(y, suits(y), channels_last(y)),
            None if dtype == dtype.widened() => self.scratch(dtype, channels_last(y)),
            // cuDNN would round the product before the epilogue saw it.
            None => return Err(declined("convolution", "of halves with this epilogue")),
        };
        // An addend goes in first, unless it is there already, and cuDNN adds to it.
        let addend = addends.as_ref().and_then(|addends| addends.first()).map(|input| 2 + input);
        if let Some(addend) = addend
            && !(result.slot == Slot::Output(0) && self.in_place.contains(&(addend, 0)))
        {
            self.copy(&inputs[addend], &result)?;
        }

        let operands = pass.arrange([first, second, result.clone()]);
        let shapes = operands.each_ref().map(View::shape);
        let problem = Convolution::new(pass, *conv, dtype, shapes, addend.is_some());
        if !problem
            .is_some_and(|problem| self.try_cudnn(dnn.convolution(&problem), operands.into()))
        {
            return Err(declined("convolution", "of this shape and dtype"));
        }
        match (epilogue, addends) {
            (Some(epilogue), None) => {
                self.map(epilogue, &[&[result], &inputs[2..]].concat(), outputs)
            }
            _ => Ok(()),
        }
    }
}
