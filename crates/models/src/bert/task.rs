//! An encoder with the head of a task.

use std::collections::BTreeSet;
use std::path::Path;

use rushlight::prelude::*;

use super::head::{Head, Reads};
use super::{Bert, Task, is_trunk};
use crate::Pretrained;
use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::Config;
use crate::error::{bail, ensure};
use crate::labels::{Labels, widened};
use crate::tokens::IGNORED;
use crate::transformer::{Named, named};
use crate::weights::{self, Weights};

/// A [`Bert`] with a head: from `[batch, positions]` token ids to the logits of a [`Task`].
///
/// ```
/// use rushlight::prelude::*;
/// use rushlight_models::BertForTask;
///
/// let model = BertForTask::from_config(
///     r#"{"model_type": "bert", "architectures": ["BertForSequenceClassification"],
///         "num_labels": 3, "vocab_size": 9, "hidden_size": 12, "num_hidden_layers": 1}"#,
/// )?;
/// let logits = model.forward(&tensor![[1i64, 2, 3, 4]])?;
/// assert_eq!(logits.shape(), [1, 3]);
/// model.loss(&logits, &tensor![2i64])?.backward()?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[doc(alias = "BertForSequenceClassification", alias = "BertForTokenClassification")]
#[doc(alias = "BertForQuestionAnswering", alias = "BertForMaskedLM")]
pub struct BertForTask {
    #[module(flatten)]
    bert: Named<Bert>,
    #[module(flatten)]
    head: Head,
    #[module(skip)]
    task: Task,
    #[module(skip)]
    pub(crate) labels: Labels,
    /// The weights that were not in the model's files.
    #[module(skip)]
    new_weights: Vec<String>,
}

impl Task {
    /// The task that a configuration's `architectures` names, if any.
    pub(crate) fn read(config: &Config) -> Result<Option<Self>> {
        let classes: Vec<String> = config.or("architectures", Vec::new())?;
        let is_named = |ending| classes.iter().any(|class| class.ends_with(ending));
        let task = Self::ALL.into_iter().find(|task| is_named(task.class_ending()));
        // Pre-training is on masked words, with a second head that has no other use.
        Ok(task.or(is_named("ForPreTraining").then_some(Self::MaskedLm)))
    }
}

impl BertForTask {
    /// A model with random weights, from the text of a `config.json` whose `architectures` names
    /// the head.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, None, None)?;
        weights::initialize(&model, model.bert.facts.deviation).map(|()| model)
    }

    /// Loads a model with the head that it was trained with, onto the current device, in f32 and in
    /// evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        let new = |name| Self::new(config, None, name);
        weights::load_model(files, dtype, new, |model| model.arranged(files))
    }

    /// Loads any encoder, to be trained for `task` with these `labels`. What the files lack of the
    /// head, or have in another shape, starts at random. Questions and masked words take no labels.
    pub fn load_for(files: &Pretrained, task: Task, labels: &[&str]) -> Result<Self> {
        let mut config = files.config()?;
        if task == Task::QuestionAnswering {
            Labels::replace(&mut config, &["start", "end"]);
        } else if task != Task::MaskedLm {
            ensure!(!labels.is_empty(), Argument, "a classifier needs at least one label");
            Labels::replace(&mut config, labels);
        }
        let new = |name| Self::new(config, Some(task), name);
        weights::load_model(files, DType::F32, new, |model| {
            let mut weights = model.arranged(files)?;
            let may_be_new = |name: &str| !model.is_in_trunk(name);
            model.new_weights = weights.draw(files, model, may_be_new, model.bert.facts.deviation);
            Ok(weights)
        })
    }

    /// The weights in `files` that this model has a place for, under its names.
    fn arranged(&self, files: &Pretrained) -> Result<Weights> {
        let mut weights = Weights::new(&files.weights()?, |name| {
            let name = self.bert.own_name(name)?;
            let is_encoders = is_trunk(&name) || name.starts_with("pooler.");
            Some(if is_encoders { format!("{}.{name}", self.bert.name) } else { name })
        });
        let own: BTreeSet<_> = self.state().into_iter().map(|(name, _)| name).collect();
        weights.leave_out(files, |name| !self.is_in_trunk(name) && !own.contains(name));
        Ok(weights)
    }

    fn is_in_trunk(&self, name: &str) -> bool {
        name.split_once('.').is_some_and(|(first, rest)| first == self.bert.name && is_trunk(rest))
    }

    fn new(config: Config, task: Option<Task>, name: Option<String>) -> Result<Self> {
        let mut bert = Bert::new(config.clone(), name)?;
        let Some(task) = task.or(Task::read(&config)?) else {
            bail!(
                Unsupported,
                "`architectures` names no head for sequences, tokens, questions or masked words, \
                 so the model only gives embeddings until one is trained"
            )
        };
        let labels = Labels::read(&config)?;
        ensure!(!labels.names.is_empty(), Format, "`id2label` and `num_labels` give no labels");
        let head = Head::new(&bert, task, labels.names.len())?;
        if head.design.reads != Reads::Pooler {
            bert.pooler = None;
        }
        let bert = named(bert.facts.architecture.prefix, bert);
        Ok(Self { bert, head, task, labels, new_weights: Vec::new() })
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let config = self.bert.config_as(self.task.class_ending());
        weights::save_pretrained(folder.as_ref(), self, &config)
    }

    /// What its logits are for.
    pub fn task(&self) -> Task {
        self.task
    }

    /// The name of each class of a sequence or a token.
    pub fn labels(&self) -> &[String] {
        &self.labels.names
    }

    /// The model without its head, for hidden states and attention maps.
    pub fn encoder(&self) -> &Bert {
        &self.bert
    }

    /// As [`forward`](Layer::forward), with the masks of [`Bert::forward_with`].
    pub fn forward_with(
        &self,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
        token_type_ids: Option<&Tensor>,
    ) -> Result<Tensor> {
        let states = self.bert.forward_with(ids, attention_mask, token_type_ids)?;
        self.head.forward(&self.bert, &states, attention_mask)
    }

    /// The loss of its `logits`, as in `transformers`.
    ///
    /// | Task | `labels` |
    /// |---|---|
    /// | Sequences | `[batch]` classes; `[batch, labels]` floats, for classes that do not exclude each other; or `[batch]` floats, for a regression on one label |
    /// | Tokens and masked words | `[batch, positions]`, with -100 where there is nothing to learn |
    /// | Questions | `[batch, 2]`: the answer's first and last positions. One past the end is left out. |
    pub fn loss(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        match self.task {
            Task::SequenceClassification => self.labels.loss(logits, labels),
            Task::TokenClassification | Task::MaskedLm => {
                nn::cross_entropy(&widened(logits)?.flatten(0, 1)?, &labels.flatten(0, 1)?)
            }
            Task::QuestionAnswering => {
                let logits = widened(logits)?;
                let is_inside = labels.lt(logits.size(1)? as i64)?;
                let targets = is_inside.where_(labels.clamp_min(0)?, IGNORED)?;
                let loss = |end: usize| {
                    nn::cross_entropy(&logits.select(2, end)?, &targets.select(1, end)?)
                };
                loss(0)?.try_add(loss(1)?)?.try_div(2)
            }
        }
    }
}

impl Layer for BertForTask {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, None, None)
    }
}

impl Adaptable for BertForTask {}

impl Layers for BertForTask {
    fn layers(&mut self) -> Vec<Site<'_>> {
        self.bert.layers().into_iter().chain(self.head.sites()).collect()
    }

    fn base(&self) -> Base {
        let task = match self.task {
            Task::SequenceClassification => Some("SEQ_CLS"),
            Task::TokenClassification => Some("TOKEN_CLS"),
            Task::QuestionAnswering => Some("QUESTION_ANS"),
            Task::MaskedLm => None,
        };
        Base { task, ..self.bert.base() }
    }

    fn trained_whole(&self) -> Vec<String> {
        let mut names = self.new_weights.clone();
        if self.task != Task::MaskedLm {
            names.extend(self.head.state().into_iter().map(|(name, _)| name));
        }
        // A head goes by its outermost name, as in PEFT.
        let module = |name: &String| match name.split_once('.') {
            Some((first, _)) if first != self.bert.name => first.to_owned(),
            _ => String::from("pooler"),
        };
        BTreeSet::from_iter(names.iter().map(module)).into_iter().collect()
    }

    fn will_untie(&mut self, _: &str) -> Result<()> {
        std::sync::Arc::make_mut(&mut self.bert.facts).config.set("tie_word_embeddings", false);
        self.head.untie_bias()
    }
}
