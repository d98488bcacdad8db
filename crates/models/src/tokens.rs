//! What every model of text does with token ids.

use rushlight::nn::Embedding;
use rushlight::{Result, Tensor};

use crate::config::Config;
use crate::error::{about, bail, ensure};

/// The label that a loss leaves out.
pub(crate) const IGNORED: i64 = -100;

/// The positions in `[batch, positions]` ids, which must fit in `context`.
pub(crate) fn length(ids: &Tensor, context: usize) -> Result<usize> {
    let &[_, len] = ids.shape() else {
        bail!(Shape, "expected ids of [batch, positions], not {:?}", ids.shape())
    };
    expect_in_context(len, context)?;
    Ok(len)
}

pub(crate) fn expect_in_context(len: usize, context: usize) -> Result<()> {
    ensure!(len <= context, Argument, "{len} tokens are past the model's context of {context}");
    Ok(())
}

pub(crate) fn expect_in_vocabulary<'a>(
    tokens: impl IntoIterator<Item = &'a u32>,
    vocabulary: usize,
) -> Result<()> {
    match tokens.into_iter().find(|&&token| token as usize >= vocabulary) {
        Some(token) => bail!(Index, "token {token} is outside a vocabulary of {vocabulary}"),
        None => Ok(()),
    }
}

/// A table of `vocab_size` tokens, in which the row for `pad_token_id` gets no gradient.
pub(crate) fn embedding(config: &Config, width: usize) -> Result<Embedding> {
    padded_embedding(config.size("vocab_size")?, width, config.optional("pad_token_id")?)
}

pub(crate) fn padded_embedding(
    vocabulary: usize,
    width: usize,
    padding: Option<isize>,
) -> Result<Embedding> {
    let Some(padding) = padding else { return Embedding::new(vocabulary, width) };
    Embedding::with_padding(vocabulary, width, padding).map_err(about("`pad_token_id`"))
}
