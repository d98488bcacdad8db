//! A graph convolutional network that finds each node's community from a few labelled nodes. A
//! node's own features say little, so it must listen to its neighbours.

use rushlight::SparseTensor;
use rushlight::prelude::*;

const NODES: usize = 3000;
const COMMUNITIES: usize = 5;
const EDGES: usize = 5 * NODES;
const FEATURES: usize = 16;
const LABELLED: usize = 150;

/// Node `i` is of community `i % COMMUNITIES`, and four edges in five stay within one.
fn random_edges() -> Result<Tensor> {
    let from = Tensor::randint(0, NODES as i64, EDGES)?;
    let anyone = Tensor::randint(0, NODES as i64, EDGES)?;
    let fellow = &anyone - anyone.remainder(COMMUNITIES)? + from.remainder(COMMUNITIES)?;
    Tensor::stack(&[from, Tensor::rand(EDGES)?.lt(0.8)?.where_(fellow, anyone)?], 0)
}

/// Kipf and Welling's matrix: each edge both ways and a loop at each node, over the roots of the
/// degrees at its ends.
fn adjacency(edges: &Tensor) -> Result<SparseTensor> {
    let loops = Tensor::arange(NODES)?.expand([2, NODES])?;
    let edges = Tensor::cat(&[edges, &edges.flip(0)?, &loops], 1)?;
    let (from, to) = (edges.select(0, 0)?, edges.select(0, 1)?);
    let scale = from.bincount(NODES)?.rsqrt();
    let weights = scale.index_select(0, &from)? * scale.index_select(0, &to)?;
    SparseTensor::coo(&edges, &weights, [NODES, NODES])?.coalesce()
}

fn main() -> Result<()> {
    let labels = Tensor::arange(NODES)?.remainder(COMMUNITIES)?;
    let centres = Tensor::randn([COMMUNITIES, FEATURES])? * 0.3;
    let features = centres.index_select(0, &labels)? + Tensor::randn([NODES, FEATURES])?;
    let graph = adjacency(&random_edges()?)?;

    let spread = move |x: &Tensor| graph.mm(x);
    let model = nn::sequential![
        spread.clone(),
        nn::Linear::new(FEATURES, 32)?,
        Tensor::relu,
        nn::Dropout::new(0.2),
        nn::Linear::new(32, COMMUNITIES)?,
        spread,
    ];
    let optimizer = optim::AdamW::new(model.parameters(), 0.02)?;
    let step = compile(|| {
        let logits = model.forward(&features)?.narrow(0, 0, LABELLED)?;
        optimizer.step(nn::cross_entropy(&logits, &labels.narrow(0, 0, LABELLED)?)?.backward()?)
    });
    (0..60).try_for_each(|_| step.call(()))?;

    model.eval()?;
    let accuracy = |guesses: Tensor| -> Result<f32> {
        guesses.eq(&labels)?.i(LABELLED..)?.to(DType::F32)?.mean(..)?.item()
    };
    let alone = accuracy(features.cdist(&centres, 2.0)?.argmin(-1)?)?;
    let together = accuracy(model.forward(&features)?.argmax(-1)?)?;
    println!("{together:.2} of nodes are right; their own features allow {alone:.2}");
    assert!(together > 0.85 && together > alone + 0.2);
    Ok(())
}
