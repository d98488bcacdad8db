//! What turns an encoder's states into the logits of a task.

use rushlight::nn::{Dropout, LayerNorm, Linear};
use rushlight::prelude::*;

use super::Bert;
use crate::activation::Activation;
use crate::adaptable::Site;
use crate::transformer::{Named, named};

/// What a [`BertForTask`](crate::BertForTask) gives logits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// `[batch, labels]`: the class or the score of a text, or of a pair.
    SequenceClassification,
    /// `[batch, positions, labels]`: the class of each token.
    TokenClassification,
    /// `[batch, positions, 2]`: whether an answer starts at each token, and whether it ends there.
    QuestionAnswering,
    /// `[batch, positions, vocabulary]`: the token that belongs at each position.
    MaskedLm,
}

impl Task {
    pub(crate) const ALL: [Self; 4] = [
        Self::SequenceClassification,
        Self::TokenClassification,
        Self::QuestionAnswering,
        Self::MaskedLm,
    ];

    /// How the names of its classes in `transformers` end.
    pub(super) fn class_ending(self) -> &'static str {
        match self {
            Self::SequenceClassification => "ForSequenceClassification",
            Self::TokenClassification => "ForTokenClassification",
            Self::QuestionAnswering => "ForQuestionAnswering",
            Self::MaskedLm => "ForMaskedLM",
        }
    }
}

/// An architecture's head for each task.
#[derive(Clone, Debug)]
pub(super) struct Heads {
    pub sequence: HeadDesign,
    pub tokens: HeadDesign,
    pub question: HeadDesign,
    pub words: HeadDesign,
    /// Whether the head for masked words shares the matrix of the embeddings.
    pub is_tied: bool,
}

/// The steps of a head, in their order.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeadDesign {
    pub reads: Reads,
    pub input_dropout: f64,
    pub dense: Option<(&'static str, Activation)>,
    pub dense_bias: bool,
    pub norm: Option<&'static str>,
    pub dropout: f64,
    pub output: &'static str,
    pub output_bias: bool,
    /// A second name for the output's bias, which is the one in files.
    pub bias_name: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reads {
    EveryToken,
    FirstToken,
    Pooler,
    Mean,
}

impl HeadDesign {
    /// One linear layer on every token.
    pub fn linear(output: &'static str, dropout: f64) -> Self {
        Self {
            reads: Reads::EveryToken,
            input_dropout: 0.0,
            dense: None,
            dense_bias: true,
            norm: None,
            dropout,
            output,
            output_bias: true,
            bias_name: None,
        }
    }
}

#[derive(Clone, Debug, Module)]
pub(super) struct Head {
    input_dropout: Dropout,
    #[module(flatten)]
    dense: Option<Named<Linear>>,
    #[module(flatten)]
    norm: Option<Named<LayerNorm>>,
    dropout: Dropout,
    #[module(flatten)]
    bias: Option<Named<Variable>>,
    #[module(flatten)]
    output: Named<Linear>,
    #[module(skip)]
    pub design: HeadDesign,
}

impl Head {
    pub fn new(bert: &Bert, task: Task, labels: usize) -> Result<Self> {
        let heads = &bert.facts.design.heads;
        let block = &bert.facts.design.blocks[0];
        let (design, outputs) = match task {
            Task::SequenceClassification => (heads.sequence, labels),
            Task::TokenClassification => (heads.tokens, labels),
            Task::QuestionAnswering => (heads.question, 2),
            Task::MaskedLm => (heads.words, bert.facts.design.embeddings.vocabulary),
        };
        let output = Linear::with_bias(block.width, outputs, design.output_bias)?;
        let mut head = Self {
            input_dropout: Dropout::new(design.input_dropout),
            dense: None,
            norm: None,
            dropout: Dropout::new(design.dropout),
            bias: None,
            output: named(design.output, output),
            design,
        };
        if let Some((name, _)) = design.dense {
            let dense = Linear::with_bias(block.width, block.width, design.dense_bias)?;
            head.dense = Some(named(name, dense));
        }
        if let Some(name) = design.norm {
            head.norm = Some(named(name, block.layer_norm()?));
        }
        if let (Some(name), Some(bias)) = (design.bias_name, &head.output.bias) {
            head.bias = Some(named(name, bias.clone()));
        }
        if task == Task::MaskedLm && heads.is_tied {
            head.output.weight = bert.embeddings.words.weight.clone();
        } else {
            head.untie_bias()?;
        }
        Ok(head)
    }

    /// Where the matrices are not tied, `transformers` has a second bias, which it never uses.
    pub fn untie_bias(&mut self) -> Result<()> {
        self.bias = self.bias.deep_clone()?;
        Ok(())
    }

    pub fn forward(&self, bert: &Bert, states: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let read = match (self.design.reads, mask) {
            (Reads::EveryToken, _) => states.clone(),
            (Reads::FirstToken, _) => states.select(1, 0)?,
            (Reads::Pooler, _) => bert.pool(states)?,
            (Reads::Mean, None) => states.mean(1)?,
            (Reads::Mean, Some(mask)) => {
                let is_token = mask.ne(0)?.unsqueeze(2)?;
                is_token.where_(states, 0)?.sum(1)?.try_div(is_token.sum(1)?.clamp_min(1)?)?
            }
        };
        let mut x = self.dense.forward(&self.input_dropout.forward(&read)?)?;
        if let Some((_, activation)) = self.design.dense {
            x = activation(&x);
        }
        self.output.forward(&self.dropout.forward(&self.norm.forward(&x)?)?)
    }

    pub fn sites(&mut self) -> impl Iterator<Item = Site<'_>> {
        self.dense.iter_mut().chain([&mut self.output]).map(|layer| Site::Head(layer))
    }
}
