//! Tree ensembles. `tools.py` holds them to ONNX Runtime.

use super::*;

/// Two stumps, which split the features 0 and 1 at a half. `change` may replace a list.
fn stumps(change: Option<Attribute>) -> Result<Model> {
    let floats = |name: &str, values: &[f32]| Attribute {
        name: name.into(),
        kind: proto::kind::FLOATS,
        floats: values.into(),
        ..Default::default()
    };
    let usual = [
        Attribute::texts("nodes_modes", &["BRANCH_LEQ", "LEAF", "LEAF"].repeat(2)),
        Attribute::int("n_targets", 1),
        ints("nodes_treeids", &[0, 0, 0, 1, 1, 1]),
        ints("nodes_nodeids", &[0, 1, 2, 0, 1, 2]),
        ints("nodes_featureids", &[0, 0, 0, 1, 0, 0]),
        ints("nodes_truenodeids", &[1, 0, 0, 1, 0, 0]),
        ints("nodes_falsenodeids", &[2, 0, 0, 2, 0, 0]),
        floats("nodes_values", &[0.5; 6]),
        ints("target_treeids", &[0, 0, 1, 1]),
        ints("target_nodeids", &[1, 2, 1, 2]),
        ints("target_ids", &[0; 4]),
        floats("target_weights", &[1.0, 2.0, 10.0, 20.0]),
    ];
    let mut trees =
        node("TreeEnsembleRegressor x > y", Vec::from_iter(change.into_iter().chain(usual)));
    trees.domain = "ai.onnx.ml".into();
    let mut file = file(17, graph("x > y", vec![trees], &[]));
    file.opset_import.push(proto::OperatorSet { domain: "ai.onnx.ml".into(), version: 3 });
    load(&file)
}

#[test]
fn any_number_of_rows_gets_the_sum_of_its_leaves() -> Result<()> {
    let (model, rows) = (stumps(None)?, tensor![[0.5, 0.6], [0.6, 0.5], [f32::NAN, 0.0]]);
    for copies in [0, 1, 5000] {
        let repeated = |x: &Tensor| x.unsqueeze(0)?.expand([copies, 3, x.size(1)?])?.flatten(0, 1);
        assert_close(
            &run(&model, &[repeated(&rows)?])[0],
            &repeated(&tensor![[21.0], [12.0], [12.0]])?,
        );
    }
    Ok(())
}

#[test]
fn a_faulty_tree_is_refused_with_its_cause() -> Result<()> {
    for (name, list, cause) in [
        ("nodes_truenodeids", &[0, 0, 0, 1, 0, 0][..], "has a cycle"),
        ("nodes_truenodeids", &[7, 0, 0, 1, 0, 0], "tree 0 has no node 7"),
        ("nodes_nodeids", &[0, 1, 1, 0, 1, 2], "two nodes of one id"),
        ("nodes_featureids", &[0, 0, 0, 2, 0, 0], "need 3 features, not 2"),
        ("nodes_featureids", &[-1, 0, 0, 0, 0, 0], "features, not 2"),
        ("nodes_treeids", &[0], "nodes_treeids has 1 items, not 6"),
        ("target_ids", &[0, 0, 0, -1], "none of the 1 targets"),
    ] {
        assert_fails(stumps(Some(ints(name, list)))?.call(&[Tensor::zeros([1, 2])?]), cause);
    }
    Ok(())
}
