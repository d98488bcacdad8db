//! Embedding, and the recurrent and attention layers.

use rushlight::nn::{self, AttentionMasks};
use rushlight::{Result, Tensor};

use super::{Built, layer, module};
use crate::args::Args;
use crate::table::table;

table! { |a| -> Built;
    "Embedding" => {
        let tokens = a.size("num_embeddings")?;
        let width = a.size("embedding_dim")?;
        layer(match a.maybe("padding_idx", Args::int) {
            Some(padding) => nn::Embedding::with_padding(tokens, width, padding)?,
            None => nn::Embedding::new(tokens, width)?,
        })
    };
    "RNN" => {
        let rnn = recurrent(a, nn::RNN::with, stacked(a)?.relu(is_relu(a)))?;
        module(rnn, |rnn, a| rnn.forward(a.input(), a.maybe("hx", Args::tensor)))
    };
    "GRU" => {
        let gru = recurrent(a, nn::GRU::with, stacked(a)?)?;
        module(gru, |gru, a| gru.forward(a.input(), a.maybe("hx", Args::tensor)))
    };
    "LSTM" => module(recurrent(a, nn::LSTM::with, stacked(a)?)?, |lstm, a| {
        lstm.forward(a.input(), states(a)).map(|(output, (h, c))| vec![output, h, c])
    });
    "RNNCell" => {
        let cell = recurrent(a, nn::RNNCell::with, nn::RNNOptions::default().relu(is_relu(a)))?;
        module(cell, |cell, a| cell.forward(a.input(), a.maybe("hx", Args::tensor)))
    };
    "GRUCell" => {
        let cell = recurrent(a, nn::GRUCell::with, nn::RNNOptions::default())?;
        module(cell, |cell, a| cell.forward(a.input(), a.maybe("hx", Args::tensor)))
    };
    "LSTMCell" => {
        let cell = recurrent(a, nn::LSTMCell::with, nn::RNNOptions::default())?;
        module(cell, |cell, a| cell.forward(a.input(), states(a)))
    };
    "MultiheadAttention" => {
        let options = nn::MultiheadOptions::default().kdim(a.size("kdim")?).vdim(a.size("vdim")?);
        let options = options.bias(a.flag("bias")).batch_first(a.flag("batch_first"));
        let width = a.size("embed_dim")?;
        let heads = a.size("num_heads")?;
        module(nn::MultiheadAttention::with(width, heads, options)?, attend)
    };
    "TransformerEncoderLayer" => module(transformer(a, nn::TransformerEncoderLayer::with)?, |layer, a| {
        layer.forward_with(a.tensor("src"), &masks(a, "src_mask", "src_key_padding_mask"))
    });
    "TransformerDecoderLayer" => module(transformer(a, nn::TransformerDecoderLayer::with)?, |layer, a| {
        let own = masks(a, "tgt_mask", "tgt_key_padding_mask");
        let other = masks(a, "memory_mask", "memory_key_padding_mask");
        layer.forward(a.tensor("tgt"), a.tensor("memory"), &own, &other)
    });
}

type Build<O, T> = fn(usize, usize, O) -> Result<T>;

fn recurrent<T>(a: &Args, build: Build<nn::RNNOptions, T>, options: nn::RNNOptions) -> Result<T> {
    build(a.size("input_size")?, a.size("hidden_size")?, options.bias(a.flag("bias")))
}

fn stacked(a: &Args) -> Result<nn::RNNOptions> {
    let options = nn::RNNOptions::default().num_layers(a.size("num_layers")?);
    Ok(options.batch_first(a.flag("batch_first")).bidirectional(a.flag("bidirectional")))
}

fn is_relu(a: &Args) -> bool {
    a.text("nonlinearity") == "relu"
}

fn states<'a>(a: &'a Args) -> Option<(&'a Tensor, &'a Tensor)> {
    a.maybe("h_0", Args::tensor).zip(a.maybe("c_0", Args::tensor))
}

fn masks(a: &Args, mask: &str, padding: &str) -> AttentionMasks {
    let mut masks = AttentionMasks::default();
    if let Some(mask) = a.maybe(mask, Args::tensor) {
        masks = masks.attn_mask(mask);
    }
    if let Some(padding) = a.maybe(padding, Args::tensor) {
        masks = masks.key_padding_mask(padding);
    }
    masks
}

fn attend(layer: &nn::MultiheadAttention, a: &Args) -> Result<Vec<Tensor>> {
    let [q, k, v] = ["query", "key", "value"].map(|name| a.tensor(name));
    let masks = masks(a, "attn_mask", "key_padding_mask");
    if !a.flag("need_weights") {
        return Ok(vec![layer.forward(q, k, v, &masks)?]);
    }
    let (output, weights) = layer.forward_with_weights(q, k, v, &masks)?;
    Ok(vec![output, if a.flag("average_attn_weights") { weights.mean(-3)? } else { weights }])
}

fn transformer<T>(a: &Args, build: Build<nn::TransformerOptions, T>) -> Result<T> {
    let options = nn::TransformerOptions::default()
        .dim_feedforward(a.size("dim_feedforward")?)
        .dropout(a.float("dropout"))
        .activation(if a.text("activation") == "gelu" { Tensor::gelu } else { Tensor::relu })
        .layer_norm_eps(a.float("layer_norm_eps"))
        .batch_first(a.flag("batch_first"))
        .norm_first(a.flag("norm_first"))
        .bias(a.flag("bias"));
    build(a.size("d_model")?, a.size("nhead")?, options)
}
