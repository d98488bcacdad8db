//! Trains a small convolutional network in the browser. The code is what it would be anywhere,
//! except that opening the device and reading values are awaited.

use js_sys::{Function, Promise};
use rushlight::nn::{Conv2d, ConvOptions, Flatten, Linear, MaxPool2d, Sequential};
use rushlight::prelude::*;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

const TRAINING: usize = 1472;
const BATCH: usize = 64;

#[wasm_bindgen]
pub struct Reader {
    device: Device,
    model: Sequential,
}

#[wasm_bindgen]
impl Reader {
    /// An untrained model on `device`, which is `wgpu`, `cpu`, or anything else for the best.
    pub async fn open(device: &str) -> Result<Reader, JsError> {
        let device = match device {
            "wgpu" => Device::wgpu_async(0).await?,
            "cpu" => Device::cpu(),
            _ => Device::best_async().await,
        };
        Ok(Self { device, model: device.scope(network)? })
    }

    /// Where the model runs.
    pub fn device(&self) -> String {
        format!("{}: {}", self.device, self.device.description())
    }

    /// Trains, and after each epoch awaits `report(loss, accuracy on unseen digits)`.
    pub async fn train(&self, epochs: usize, report: Function) -> Result<(), JsError> {
        let (images, labels) = self.device.scope(digits)?;
        let optimizer = optim::AdamW::new(self.model.parameters(), 1e-2)?;
        let step = compile(|chosen: &Tensor| {
            let scores = self.model.forward(&images.index_select(0, chosen)?)?;
            let loss = nn::cross_entropy(&scores, &labels.index_select(0, chosen)?)?;
            optimizer.step(loss.backward()?)?;
            Ok(loss.detach())
        });
        let unseen = |all: &Tensor| all.narrow(0, TRAINING, all.shape()[0] - TRAINING);
        for _ in 0..epochs {
            let batches = self.device.scope(|| Tensor::randperm(TRAINING))?.split(BATCH, 0)?;
            let losses = batches.iter().map(|batch| step.call(&batch.contiguous()));
            let loss = Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0)?.mean(..)?;
            let guesses = no_grad(|| self.model.forward(&unseen(&images)?))?.argmax(1)?;
            let accuracy = guesses.eq(&unseen(&labels)?)?.to(DType::F32)?.mean(..)?;

            let (loss, accuracy) =
                (loss.item_async::<f32>().await?, accuracy.item_async::<f32>().await?);
            let shown = report.call2(&JsValue::NULL, &loss.into(), &accuracy.into());
            let shown = JsFuture::from(
                shown.map_or_else(|x| Promise::reject(&x), |x| Promise::resolve(&x)),
            );
            shown.await.map_err(|cause| JsError::new(&format!("{cause:?}")))?;
        }
        Ok(())
    }

    /// The probability of each digit, from 8 by 8 pixels between 0 and 1.
    pub async fn classify(&self, pixels: Vec<f32>) -> Result<Vec<f32>, JsError> {
        let image = self.device.scope(|| Tensor::from_slice(&pixels, [1, 1, 8, 8]))?;
        let scores = no_grad(|| self.model.forward(&image))?;
        Ok(scores.softmax(1)?.to_vec_async().await?)
    }
}

fn network() -> Result<Sequential> {
    Ok(Sequential::new()
        .then(Conv2d::with(1, 16, 3, ConvOptions::default().padding(1))?)
        .then(Tensor::relu)
        .then(MaxPool2d::new(2))
        .then(Flatten::new())
        .then(Linear::new(16 * 4 * 4, 64)?)
        .then(Tensor::relu)
        .then(nn::Dropout::new(0.2))
        .then(Linear::new(64, 10)?))
}

/// The images and their labels, shuffled.
fn digits() -> Result<(Tensor, Tensor)> {
    let (pixels, labels) = rushlight::data::digits()?.into_tensors();
    let order = Tensor::randperm(labels.numel())?;
    Ok((pixels.index_select(0, &order)?.reshape([-1, 1, 8, 8])?, labels.index_select(0, &order)?))
}
