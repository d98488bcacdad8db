//! Files that must be refused, quickly and with the cause.

use std::fs;

use rushlight::prelude::*;
use rushlight_onnx::Model;
use rushlight_onnx::proto::{self, Attribute, Message};

use crate::{assert_close, assert_fails, file, graph, import, load, node, nodes, stored};

fn with_weight(weight: proto::Tensor) -> proto::Model {
    file(18, proto::Graph { initializer: vec![weight], ..graph("> w", Vec::new(), &[]) })
}

#[test]
fn every_unsupported_operator_is_named_at_once() {
    let body = Attribute::graph("then_branch", graph("> z", nodes("Hidden x > z"), &[]));
    let mut all = nodes("Frobnicate x > a; Frobnicate a > b; Relu b > c");
    all.extend([
        node("If c > d", [body]),
        proto::Node { domain: "com.example".into(), ..node("Relu d > y", []) },
    ]);
    assert_fails(
        load(&file(18, graph("x > y", all, &[]))),
        "operators: Frobnicate, Hidden, com.example.Relu",
    );
    assert_fails(
        load(&file(6, graph("x > y", nodes("Add x x > y"), &[]))),
        "Add (opset 6, not 7 to 29)",
    );
    assert_fails(load(&file(99, graph("x > y", nodes("Relu x > y"), &[]))), "Relu (opset 99");
}

#[test]
fn a_truncated_file_is_refused_wherever_it_ends() {
    let bytes = import::spelled_out(tensor![1f32, 2.0, 3.0, 4.0]).encode_to_vec();
    assert!((0..bytes.len()).all(|len| Model::from_bytes(&bytes[..len]).is_err()));
    assert_fails(Model::from_bytes(&bytes[..bytes.len() / 2]), "truncated");
    assert_fails(
        Model::from_bytes("version https://git-lfs.github.com/spec/v1\n"),
        "Git LFS pointer",
    );
    assert_fails(Model::open("no such model.onnx"), "no such model.onnx");
}

#[test]
fn a_graph_must_make_each_value_once_and_without_a_cycle() {
    let refuse =
        |lines, text| assert_fails(load(&file(18, graph("x > y", nodes(lines), &[]))), text);
    refuse("Add x y > a; Relu a > y", "cycle");
    refuse("Relu y > y", "cycle");
    refuse("Relu x > y; Neg x > y", "two nodes make \"y\"");
    refuse("Relu ghost > y", "nothing makes the value \"ghost\"");
    let body = Attribute::graph("then_branch", graph("> z", nodes("Relu y > z"), &[]));
    assert_fails(load(&file(18, graph("x > y", vec![node("If x > y", [body])], &[]))), "cycle");
}

#[test]
fn a_lying_size_is_not_allocated() {
    let claims = |dims: &[i64]| {
        load(&with_weight(proto::Tensor { dims: dims.into(), ..stored("w", &tensor![1f32]) }))
    };
    assert_fails(
        claims(&[1 << 40]),
        "\"w\": f32 [1099511627776] needs 4398046511104 bytes, but it has 4",
    );
    assert_fails(claims(&[]).and_then(|_| claims(&[0])), "needs 0 bytes");
    assert_fails(claims(&[1 << 40, 1 << 40]), "no tensor can have the shape");
    assert_fails(claims(&[-1]), "no tensor can have the shape");
    assert_fails(claims(&[1; 33]), "more than 32 dimensions");
    // The graph's field, with a length of 2^56.
    assert_fails(Model::from_bytes(*b"\x3a\x80\x80\x80\x80\x80\x80\x80\x80\x01"), "truncated");
}

#[test]
fn nesting_has_a_limit() -> Result<()> {
    let nested = |depth: usize| {
        let wrap = |inner, level| {
            let branch = Attribute::graph("then_branch", inner);
            graph(&format!("> y{level}"), vec![node(&format!("If x > y{level}"), [branch])], &[])
        };
        let main = (0..depth).fold(graph("> y", nodes("Not x > y"), &[]), wrap);
        load(&file(18, proto::Graph { input: graph("x >", Vec::new(), &[]).input, ..main }))
    };
    assert_close(&crate::run(&nested(30)?, &[Tensor::new(true)])[0], &Tensor::new(false));
    assert_fails(nested(31), "nested more than 30 deep");
    assert_fails(nested(100), "nested more than 30 deep");
    Ok(())
}

#[test]
fn functions_cannot_recurse_or_multiply_without_end() {
    let calling = |callee: fn(usize) -> String| {
        let define = |level: usize| proto::Function {
            name: format!("F{level}"),
            input: vec!["x".into()],
            output: vec!["y".into()],
            node: nodes(&format!("{0} x > a; {0} a > b; {0} b > y", callee(level))),
            ..Default::default()
        };
        load(&proto::Model {
            functions: (0..25).map(define).collect(),
            ..file(18, graph("x > y", nodes("F0 x > y"), &[]))
        })
    };
    assert_fails(calling(|_| "F0".into()), "calls itself");
    assert_fails(
        calling(|level| if level < 24 { format!("F{}", level + 1) } else { "Relu".into() }),
        "more than 1000000 nodes",
    );
}

#[test]
fn external_data_stays_in_the_models_folder() -> Result<()> {
    let root = tempfile::tempdir()?;
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    fs::create_dir_all(folder.join("parts"))?;
    let bytes = tensor![1f32, 2.0, 3.0].to_bytes()?;
    [&outside, &folder.join("parts/w.bin")].iter().try_for_each(|path| fs::write(path, &bytes))?;
    let encoded = |entries: &[(&str, &str)]| {
        let external_data = entries
            .iter()
            .map(|&(key, value)| proto::Entry { key: key.into(), value: value.into() })
            .collect();
        let weight = stored("w", &tensor![0f32, 0.0]);
        with_weight(proto::Tensor {
            external_data,
            data_location: 1,
            raw_data: Default::default(),
            ..weight
        })
        .encode_to_vec()
    };
    let open = |entries: &[(&str, &str)]| {
        fs::write(folder.join("model.onnx"), encoded(entries))?;
        Model::open(folder.join("model.onnx"))
    };
    let inside = ("location", "./parts/w.bin");
    assert_close(
        &open(&[inside, ("offset", "4"), ("length", "8")])?.call(&[])?[0],
        &tensor![2f32, 3.0],
    );
    for location in ["../outside.bin", "parts/../../outside.bin", outside.to_str().unwrap()] {
        assert_fails(open(&[("location", location)]), "leaves the model's folder");
    }
    assert_fails(open(&[inside, ("offset", "8")]), "truncated");
    assert_fails(open(&[inside, ("offset", "18446744073709551615")]), "truncated");
    assert_fails(open(&[inside, ("offset", "-4")]), "offset is not a number");
    assert_fails(open(&[inside, ("length", "12")]), "8 bytes are needed, not 12");
    assert_fails(open(&[("location", "parts")]), "not a plain file");
    assert_fails(open(&[("location", "missing.bin")]), "missing.bin");
    assert_fails(Model::from_bytes(encoded(&[inside])), "open the model by its path");

    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink(&outside, folder.join("link.bin"))?;
        assert_fails(open(&[("location", "link.bin")]), "a link that leaves the model's folder");
        // As in a hub's cache, where the model is a link too.
        let snapshot = root.path().join("snapshot");
        fs::create_dir(&snapshot)?;
        fs::write(folder.join("parts/blob"), encoded(&[("location", "w.bin")]))?;
        symlink(folder.join("parts/blob"), snapshot.join("model.onnx"))?;
        symlink(folder.join("parts/w.bin"), snapshot.join("w.bin"))?;
        assert_close(&Model::open(snapshot.join("model.onnx"))?.call(&[])?[0], &tensor![1f32, 2.0]);
    }
    Ok(())
}

#[test]
fn a_failing_node_or_attribute_is_named() -> Result<()> {
    let model = load(&file(18, graph("x > y", nodes("MatMul x x > y"), &[])))?;
    assert_fails(
        model.call(&[Tensor::zeros([2, 3])?]),
        "in MatMul node \"y\": cannot multiply [2, 3]",
    );
    assert_fails(model.call(&[]), "takes 1 input(s), not 0");
    let model = load(&file(
        18,
        graph("x > y", vec![node("Elu x > y", [Attribute::text("alpha", "2")])], &[]),
    ))?;
    assert_fails(model.call(&[tensor![1f32]]), "alpha has the wrong type");
    Ok(())
}
