//! Damaged models, and operators given nonsense, must work or be refused: never panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rushlight::prelude::*;
use rushlight_onnx::proto::{self, Attribute, Message};
use rushlight_onnx::{ElementType, Model, Value};

use crate::{file, graph, import, ints, load, node};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn number(&mut self) -> i64 {
        self.pick(&[0, 0, 1, 1, 1, 1, 2, 2, 2, 3, -1, -1, -2, 7, i64::MAX, i64::MIN])
    }
}

/// How many rounds to run. A larger number in the environment makes a search of it.
fn rounds(usual: usize) -> usize {
    std::env::var("RUSHLIGHT_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

#[test]
fn damaged_files() -> Result<()> {
    let cases = [
        (
            import::spelled_out(Tensor::ones([4])?),
            vec![Tensor::ones([1, 1, 3, 4])?, Tensor::zeros([3])?],
        ),
        (import::doubling(), vec![tensor![20f32], Tensor::new(3i64)]),
        (import::with_functions(), vec![tensor![-1f32]]),
    ];
    for (original, inputs) in cases {
        let (original, inputs) =
            (original.encode_to_vec(), Vec::from_iter(inputs.iter().map(Value::from)));
        let mut random = Random(original.len() as u64);
        let ran = (0..rounds(1500)).filter(|_| {
            let mut bytes = original.clone();
            for _ in 0..=random.below(2) {
                let at = random.below(bytes.len());
                match random.below(8) {
                    0..3 => bytes[at] ^= 1 << random.below(8),
                    3..6 => bytes[at] = random.pick(&original),
                    6 => drop(bytes.splice(at..at, [255; 9])),
                    _ => drop(bytes.remove(at)),
                }
            }
            Model::from_bytes(bytes)
                .and_then(|model| model.run(&inputs).and(model.run(&inputs)))
                .is_ok()
        });
        assert!((1..rounds(1500)).contains(&ran.count()));
    }
    Ok(())
}

const INTS: &str = "axis keepdims to group blocksize size p k num_groups transA transB ceil_mode \
    hidden_size layout batch_dims block_size num_heads q_num_heads kv_num_heads is_causal bits radix \
    group_size onesided inverse largest training_mode antialias exclusive reverse storage_order \
    left_window_size rotary_embedding_dim min_gram_length max_gram_length sampling_ratio start end";
const LISTS: &str = "axes perm pads strides dilations kernel_shape output_shape output_padding split \
    shape pooled_shape ngram_counts ngram_indexes pool_int64s";
const TEXTS: &str = "mode=linear mode=cubic mode=reflect mode=wrap auto_pad=SAME_UPPER reduction=mean \
    direction=bidirectional equation=ij,jk equation=...i->i update_rule=linear format=gguf:q8_0";

fn nonsense(random: &mut Random, operator: &str) -> (proto::Model, Vec<Value>) {
    let (rank, side) = (random.below(5), random.pick(&[1, 2, 2, 3]));
    let input = |_| {
        let rank = random.pick(&[0, 1, 1, rank, rank, rank]);
        let shape: Vec<usize> = (0..rank)
            .map(|_| random.pick(&[0, 1, 2, 4, side, side, side, side, side, side]))
            .collect();
        let count = shape.iter().product();
        use ElementType::*;
        match random.pick(&[
            F32, F32, F32, F32, F32, I64, I64, I64, I64, F16, Bool, U8, I8, U64, F8E5M2, String,
        ]) {
            String => Value::strings(vec!["1 2".into(); count], &shape),
            element => {
                let numbers: Vec<i64> = (0..count).map(|_| random.number()).collect();
                Value::typed(&Tensor::from_slice(&numbers, shape)?, element)
            }
        }
    };
    let count = [1, 2, 2, 3, 3, 4, 5, 8][(rank * 3 + side) % 8];
    let inputs = (0..count).map(input).collect::<Result<Vec<_>>>().unwrap();

    let mut attributes = Vec::new();
    for name in INTS.split_whitespace() {
        attributes.extend((random.below(3) == 0).then(|| Attribute::int(name, random.number())));
    }
    for name in LISTS.split_whitespace() {
        let len = random.pick(&[1, 2, rank.saturating_sub(2), rank]);
        let list: Vec<i64> = (0..len).map(|_| random.number()).collect();
        attributes
            .extend((random.below(4) == 0 || name == "kernel_shape").then(|| ints(name, &list)));
    }
    for (name, text) in TEXTS.split_whitespace().filter_map(|it| it.split_once('=')) {
        attributes.extend((random.below(6) == 0).then(|| Attribute::text(name, text)));
    }
    let ports =
        format!("{} > {}", &"a b c d e f g h "[..2 * count], random.pick(&["y", "y", "y z"]));
    let only = node(&format!("{operator} {ports}"), attributes);
    (file(random.pick(&[7, 11, 13, 18, 29, 29]), graph(&ports, vec![only], &[])), inputs)
}

#[test]
fn operators_given_nonsense() {
    let (mut ran, mut panicked) = (0, Vec::new());
    for operator in rushlight_onnx::operators().flat_map(|family| family.1) {
        let mut random = Random(operator.bytes().fold(0, |all, byte| all << 3 ^ u64::from(byte)));
        for round in 0..rounds(40) {
            let (file, inputs) = nonsense(&mut random, operator);
            let attempt =
                || load(&file).and_then(|model| model.run(&inputs).and(model.run(&inputs)));
            match catch_unwind(AssertUnwindSafe(attempt)) {
                Ok(result) => ran += usize::from(result.is_ok()),
                Err(_) => panicked.push(format!("{operator} in round {round}")),
            }
        }
    }
    assert_eq!(panicked, [""; 0]);
    assert!(ran > 1000, "only {ran} ran");
}
