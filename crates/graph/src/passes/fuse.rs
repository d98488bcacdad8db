//! The driver of every fusion pass. It offers each *producer* and *consumer* of a value to a
//! [`FusionRule`], and decides where the merged node goes.
//!
//! Nodes are not shuffled as they merge. Each has a *rank*, at first its position in the trace, and
//! none ranks below a node that it reads. At the end they are sorted by rank.

use alloc::vec;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::NEAR;
use crate::{Graph, Node, ValueId, View};

/// The most nodes that may move up with a consumer: enough for an optimiser's scalars. It bounds
/// the search, which would otherwise cross the whole graph for each weight.
const MAX_MOVED: usize = 24;
/// Nodes further apart in the trace than this are not near, however many between them have merged.
/// It bounds the count of those that are left.
const FAR: usize = 256;

/// Which kinds of node can become one, and how.
pub(super) trait FusionRule {
    /// A quick test that most pairs fail, of whether [`merge`](Self::merge) is worth trying.
    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool;

    /// The node that does the work of both, if there is one. It must write every value that
    /// [is still needed](Pair::is_still_needed).
    fn merge(&self, pair: &Pair) -> Option<Node>;
}

/// Two nodes that could run as one.
pub(super) struct Pair<'a> {
    pub producer: &'a Node,
    /// It reads at least one output of the producer.
    pub consumer: &'a Node,
    /// For each value, how many views of it are read or escape.
    pub uses: &'a [usize],
    /// Where in the trace the merged node would run.
    pub position: usize,
}

impl Pair<'_> {
    /// Whether an output of either node must still be stored once they have merged.
    pub fn is_still_needed(&self, value: ValueId) -> bool {
        self.consumer.writes(value) || self.uses[value] > self.consumer.reads_of(value)
    }
}

/// Whether the target takes a merged node.
pub(super) type Accepts = fn(&Graph, &Node) -> bool;

/// Merges all the nodes that `rule` can, and that the target then `accepts`.
pub(super) fn fuse(graph: &mut Graph, allowance: usize, rule: &dyn FusionRule, accepts: Accepts) {
    let values = facts_of_values(graph);
    let uses = graph.use_counts();
    let traced = core::mem::take(&mut graph.nodes);
    let mut fusion =
        Fusion { graph, rule, accepts, allowance, nodes: vec![], ranks: vec![], values, uses };
    for (id, node) in traced.into_iter().enumerate() {
        fusion.nodes.push(None);
        fusion.ranks.push(id);
        fusion.insert(id, node);
        while fusion.absorb_a_producer(id) {}
    }
    graph.nodes = fusion.into_sorted_nodes();
}

/// A node's position in the trace. A merged node keeps the consumer's.
type NodeId = usize;
type NodeIds = SmallVec<[NodeId; 8]>;

/// When a merged node runs.
enum Timing {
    /// When the producer did. The consumer moves up, after these other nodes that it needs.
    Early { moved: NodeIds },
    /// When the consumer did. The producer moves down.
    Late,
}

/// A pass in progress.
struct Fusion<'g> {
    graph: &'g Graph,
    rule: &'g dyn FusionRule,
    accepts: Accepts,
    allowance: usize,
    /// The nodes so far. A merge leaves a gap.
    nodes: Vec<Option<Node>>,
    ranks: Vec<usize>,
    values: Vec<ValueFacts>,
    /// As in [`Pair`].
    uses: Vec<usize>,
}

struct ValueFacts {
    writer: Option<NodeId>,
    /// How many views of it the nodes so far read.
    reads_so_far: usize,
    last_read: Option<usize>,
    /// Whether it is a written variable's first or last value, which should share a buffer.
    is_state: bool,
}

fn facts_of_values(graph: &Graph) -> Vec<ValueFacts> {
    let mut values = Vec::with_capacity(graph.values.len());
    for last_read in graph.last_reads() {
        values.push(ValueFacts { writer: None, reads_so_far: 0, last_read, is_state: false });
    }
    for (first, last) in &graph.writes {
        values[*first].is_state = true;
        values[last.value].is_state = true;
    }
    values
}

impl Fusion<'_> {
    /// Merges `consumer` with a node that it reads, and says whether it could.
    fn absorb_a_producer(&mut self, consumer: NodeId) -> bool {
        let mut candidates: NodeIds = self.producers(consumer).collect();
        candidates.retain(|producer| self.may_merge(self.node(*producer), self.node(consumer)));
        candidates.sort_unstable_by_key(|&producer| (self.ranks[producer], producer));
        candidates.dedup();
        // The latest first: its result is the likeliest to be in cache, and the least must move.
        for producer in candidates.into_iter().rev() {
            let Some(timing) = self.timing(producer, consumer) else { continue };
            let pair = Pair {
                producer: self.node(producer),
                consumer: self.node(consumer),
                uses: &self.uses,
                position: match timing {
                    Timing::Early { .. } => self.ranks[producer],
                    Timing::Late => self.ranks[consumer],
                },
            };
            if let Some(merged) = self.rule.merge(&pair)
                && (self.accepts)(self.graph, &merged)
            {
                self.replace(producer, consumer, merged, timing);
                return true;
            }
        }
        false
    }

    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool {
        // Work that is repeated on purpose must not go back to where it was first done.
        let undoes_recomputing = consumer.recomputed && !producer.recomputed;
        self.rule.may_merge(producer, consumer) && !undoes_recomputing && !producer.is_empty()
    }

    fn replace(&mut self, producer: NodeId, consumer: NodeId, merged: Node, timing: Timing) {
        self.remove(producer);
        self.remove(consumer);
        for input in &merged.inputs {
            self.uses[input.value] += 1;
        }
        self.insert(consumer, merged);
        if let Timing::Early { moved } = timing {
            for id in moved.into_iter().chain([consumer]) {
                self.ranks[id] = self.ranks[producer];
            }
        }
    }

    /// When the two can run as one without costing much memory, if ever.
    fn timing(&self, producer: NodeId, consumer: NodeId) -> Option<Timing> {
        if let Some(moved) = self.nodes_to_move_up(producer, consumer) {
            let is_cheap = self.cost_of_moving_up(consumer, &moved) <= self.allowance;
            if is_cheap || self.are_near(producer, consumer) {
                return Some(Timing::Early { moved });
            }
        }
        if self.can_move_down(producer, consumer) { Some(Timing::Late) } else { None }
    }

    /// The nodes that `consumer` needs which do not rank below `producer`; or `None` if they cannot
    /// all run before it.
    fn nodes_to_move_up(&self, producer: NodeId, consumer: NodeId) -> Option<NodeIds> {
        let mut moved = NodeIds::new();
        let mut reader = consumer;
        // A breadth-first search, in which `moved` is also the queue.
        for searched in 0.. {
            for needed in self.producers(reader) {
                if needed == producer {
                    // A node between the two would have to run both before and after them.
                    if reader != consumer {
                        return None;
                    }
                } else if self.ranks[needed] >= self.ranks[producer] && !moved.contains(&needed) {
                    // An exchange that finished early would have nothing left to overlap with.
                    if moved.len() == MAX_MOVED || self.node(needed).op().is_none() {
                        return None;
                    }
                    moved.push(needed);
                }
            }
            let Some(&next) = moved.get(searched) else { break };
            reader = next;
        }
        Some(moved)
    }

    /// How many more bytes are alive between the two if `consumer` and the `moved` nodes run early.
    fn cost_of_moving_up(&self, consumer: NodeId, moved: &[NodeId]) -> usize {
        let outputs = moved.iter().chain([&consumer]).flat_map(|&id| &self.node(id).outputs);
        let made_sooner = self.bytes_of(outputs.filter(|view| !self.is_state(view)));

        let consumer = self.node(consumer);
        let has_no_other_reader =
            |view: &&View| self.uses[view.value] == consumer.reads_of(view.value);
        let freed_sooner = self.bytes_of(consumer.inputs.iter().filter(has_no_other_reader));
        made_sooner.saturating_sub(freed_sooner)
    }

    fn are_near(&self, producer: NodeId, consumer: NodeId) -> bool {
        let between = &self.nodes[self.ranks[producer]..consumer];
        between.len() <= FAR && between.iter().flatten().count() <= NEAR
    }

    /// Whether `producer` can run as late as `consumer`, and at little cost.
    fn can_move_down(&self, producer: NodeId, consumer: NodeId) -> bool {
        let Node { inputs, outputs, .. } = self.node(producer);
        let is_read_meanwhile = |view: &View| {
            self.values[view.value].reads_so_far > self.node(consumer).reads_of(view.value)
        };
        // A late read of a variable might come after its write, which would then need a copy.
        if outputs.iter().any(is_read_meanwhile) || inputs.iter().any(|view| self.is_state(view)) {
            return false;
        }
        let would_be_dead = |view: &&View| self.values[view.value].last_read < Some(consumer);
        let kept_longer = self.bytes_of(inputs.iter().filter(would_be_dead));
        let made_later = self.bytes_of(outputs.iter());
        kept_longer.saturating_sub(made_later) <= self.allowance
    }

    /// The nodes by rank, and among equals each after those that it reads.
    fn into_sorted_nodes(mut self) -> Vec<Node> {
        let mut ids: Vec<NodeId> = (0..self.nodes.len()).collect();
        ids.sort_unstable_by_key(|&id| (self.ranks[id], id));
        let mut sorted = Vec::new();
        let mut stack = Vec::new();
        for id in ids {
            // A depth-first search. Taking a node out marks it as done.
            stack.push(id);
            while let Some(&top) = stack.last() {
                if self.nodes[top].is_none() {
                    stack.pop();
                    continue;
                }
                let depth = stack.len();
                stack.extend(self.producers(top).filter(|&other| self.nodes[other].is_some()));
                let is_ready = stack.len() == depth;
                if is_ready {
                    sorted.extend(self.nodes[top].take());
                }
            }
        }
        sorted
    }

    fn node(&self, id: NodeId) -> &Node {
        self.nodes[id].as_ref().expect("a node that has not been merged away")
    }

    fn producers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.node(id).inputs.iter().filter_map(|input| self.values[input.value].writer)
    }

    fn is_state(&self, view: &View) -> bool {
        self.values[view.value].is_state
    }

    /// What the computed values among `views` take, each counted once.
    fn bytes_of<'a>(&self, views: impl Iterator<Item = &'a View>) -> usize {
        let mut values: SmallVec<[ValueId; 8]> = views.map(|view| view.value).collect();
        values.sort_unstable();
        values.dedup();
        values.iter().map(|&value| self.graph.computed_bytes(value)).fold(0, usize::saturating_add)
    }

    fn insert(&mut self, id: NodeId, node: Node) {
        for input in &node.inputs {
            self.values[input.value].reads_so_far += 1;
        }
        for output in &node.outputs {
            self.values[output.value].writer = Some(id);
        }
        self.nodes[id] = Some(node);
    }

    fn remove(&mut self, id: NodeId) {
        let node = self.nodes[id].take().expect("a node to remove");
        for input in &node.inputs {
            self.uses[input.value] -= 1;
            self.values[input.value].reads_so_far -= 1;
        }
    }
}
