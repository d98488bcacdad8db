//! What the standard's own cases do not cover: folding, plans, recognition and training.

use rushlight::inspect::profile;
use rushlight::prelude::*;
use rushlight_onnx::proto::{self, Attribute};
use rushlight_onnx::{ElementType, Model, Value};

use crate::{assert_close, assert_fails, file, graph, ints, load, node, nodes, run, stored};

/// The kernels of a run, once its plans are made.
fn kernels(model: &Model, inputs: &[Tensor]) -> Vec<String> {
    run(model, inputs);
    let (outputs, profile) = profile(|| model.run(&Vec::from_iter(inputs.iter().map(Value::from))));
    outputs.unwrap();
    profile.ops().iter().flat_map(|row| vec![row.name.clone(); row.calls]).collect()
}

#[test]
fn gather_counts_negative_indices_from_the_end_even_of_a_folded_shape() -> Result<()> {
    let indices = [("last", Tensor::new(-1i64)), ("two", tensor![-1i64, 0])];
    let gathers = "Gather data last > a; Gather data two > b";
    let direct = load(&file(13, graph("data > a b", nodes(gathers), &indices)))?;
    let folded =
        load(&file(13, graph("x > a b", nodes(&format!("Shape x > data; {gathers}")), &indices)))?;
    for (model, input) in [(&direct, tensor![4i64, 5, 6]), (&folded, Tensor::zeros([4, 5, 6])?)] {
        let outputs = run(model, &[input]);
        assert_close(&outputs[0], &Tensor::new(6i64));
        assert_close(&outputs[1], &tensor![6i64, 4]);
    }
    assert!(kernels(&folded, &[Tensor::zeros([4, 5, 6])?]).is_empty());
    assert_fails(direct.call(&[Tensor::zeros([0])?]), "Gather");
    Ok(())
}

#[test]
fn sizes_are_picked_and_joined_without_kernels() -> Result<()> {
    let mut lines = nodes(
        "Shape x > shape; Gather shape last > width; Unsqueeze width front > widths;
         Slice shape front two > leading; Slice shape two far > rest;
         Slice shape back before front back > reversed",
    );
    lines.push(node("Shape x > tail", [Attribute::int("start", -1)]));
    lines.push(node("Concat widths leading two tail rest > joined", [Attribute::int("axis", 0)]));
    let vectors = [("front", 0i64), ("two", 2), ("far", 99), ("back", -1), ("before", -99)];
    let mut numbers = Vec::from(vectors.map(|(name, number)| (name, tensor![number])));
    numbers.push(("last", Tensor::new(-1i64)));
    let model = load(&file(18, graph("x > width joined", lines.clone(), &numbers)))?;
    let cases: [(&[usize], &[i64]); 2] =
        [(&[3, 4, 5, 6], &[6, 3, 4, 2, 6, 5, 6]), (&[7], &[7, 7, 2, 7])];
    for (shape, joined) in cases {
        let x = [Tensor::zeros(shape)?];
        let outputs = run(&model, &x);
        assert_close(&outputs[0], &Tensor::new(joined[0]));
        assert_eq!(outputs[1].to_vec::<i64>()?, joined);
        assert!(profile(|| model.call(&x)).1.ops().is_empty());
    }
    assert_fails(model.call(&[Tensor::zeros(())?]), "no axis -1");

    // A slice with steps is left as it is.
    let model = load(&file(18, graph("x > reversed", lines, &numbers)))?;
    assert_close(&run(&model, &[Tensor::zeros([3, 4, 5])?])[0], &tensor![5i64, 4, 3]);
    Ok(())
}

#[test]
fn nodes_that_depend_on_the_data_run_between_plans() -> Result<()> {
    let lines = "Shape x > shape; Exp x > e; Sin e > s; Relu s > r; NonZero r > places; Size places > count;
        Reshape r shape > again; Neg again > n; Abs n > y";
    let model = load(&file(18, graph("x > places count y", nodes(lines), &[])))?;
    for x in [tensor![0.0f32, 1.5, 0.2], tensor![1.5f32, 1.5, 0.2], tensor![0.0f32, 0.1, 0.2]] {
        let (y, outputs) = (x.exp().sin().relu(), run(&model, std::slice::from_ref(&x)));
        assert_close(&outputs[0], &y.nonzero()?.t()?);
        assert_close(&outputs[1], &y.count_nonzero(..)?);
        assert_close(&outputs[2], &y);
    }
    // Eagerly, each of the five maps is a kernel; in plans they make two.
    let x = [tensor![0.0f32, 1.5, 0.2]];
    let eager: usize = profile(|| model.call(&x)).1.ops().iter().map(|row| row.calls).sum();
    assert_eq!(kernels(&model, &x).len(), eager - 3);
    Ok(())
}

#[test]
fn each_of_many_shapes_keeps_its_plans() -> Result<()> {
    // The second plan is given `shape` from before `NonZero`, and needs its value.
    let lines = "Shape x > shape; Exp x > e; Sin e > s; NonZero s > places; Size places > count;
        Expand count shape > counts; Neg s > n; Abs n > y";
    let model = load(&file(18, graph("x > counts y", nodes(lines), &[])))?;
    let inputs = (1..=50).map(|len| Tensor::ones([len])).collect::<Result<Vec<_>>>()?;
    let round = || {
        let (results, profile) =
            profile(|| inputs.iter().map(|x| model.run(&[x.into()])).collect::<Result<Vec<_>>>());
        for (x, outputs) in inputs.iter().zip(results?) {
            assert_eq!(outputs[0].tensor()?.to_vec::<i64>()?, vec![x.numel() as i64; x.numel()]);
            assert_close(outputs[1].tensor()?, &x.exp().sin().abs());
        }
        Ok::<usize, rushlight::Error>(profile.ops().iter().map(|row| row.calls).sum())
    };
    // On the CPU a shape gets its plan when it comes for the eighth time, and the second stage is
    // reached only from the first one's plan.
    for _ in 0..2 * 8 {
        round()?;
    }
    let eager = profile(|| inputs.iter().for_each(|x| _ = model.call(std::slice::from_ref(x)))).1;
    let eager: usize = eager.ops().iter().map(|row| row.calls).sum();
    // Each of the two plans makes one kernel of two maps.
    assert_eq!(round()?, eager - 2 * inputs.len());
    Ok(())
}

/// Doubles `x` by an outer weight while its sum is below 100, and gives each step's sum.
pub fn doubling() -> proto::Model {
    let mut steps = nodes("Mul x two > next; Less total limit > more");
    steps.push(node("ReduceSum next > total", [Attribute::int("keepdims", 0)]));
    let body = graph("trip going x > more next total", steps, &[("limit", Tensor::new(100f32))]);
    let repeat = node("Loop most yes start > last totals", [Attribute::graph("body", body)]);
    let weights = [("two", tensor![2f32]), ("yes", Tensor::new(true))];
    file(17, graph("start most > last totals", vec![repeat], &weights))
}

#[test]
fn a_loop_follows_its_data_and_passes_gradients() -> Result<()> {
    let model = load(&doubling())?;
    let totals =
        |start: f32, most: i64| run(&model, &[tensor![start], Tensor::new(most)]).remove(1);
    assert_close(&totals(20.0, 9), &tensor![40f32, 80.0, 160.0]);
    assert_close(&totals(60.0, 9), &tensor![120f32]);
    assert_close(&totals(1.0, 2), &tensor![2f32, 4.0]);
    assert_eq!(totals(1.0, 0).shape(), [0]);
    let last = model.call(&[tensor![20f32], Tensor::new(9i64)])?.remove(0);
    let grads = last.sum(..)?.backward()?;
    assert_close(grads.of(&model.parameters()[0])?, &tensor![20f32 * 3.0 * 4.0]);
    Ok(())
}

#[test]
fn a_loop_with_only_a_count_stops_when_its_body_says() -> Result<()> {
    let mut file = doubling();
    file.graph.as_mut().unwrap().node[0].input[1].clear();
    let outputs = run(&load(&file)?, &[tensor![20f32], Tensor::new(9i64)]);
    assert_close(&outputs[1], &tensor![40f32, 80.0, 160.0]);
    Ok(())
}

#[test]
fn a_branch_on_a_shape_is_folded() -> Result<()> {
    manual_seed(0)?;
    let branch = |name, line| Attribute::graph(name, graph("> out", nodes(line), &[]));
    let mut all = nodes("Size x > size; Greater size two > long; Exp x > e; Abs z > y");
    all.push(node(
        "If long > z",
        [branch("then_branch", "Sin e > out"), branch("else_branch", "Cos e > out")],
    ));
    let model = load(&file(16, graph("x > y", all, &[("two", Tensor::new(2i64))])))?;
    let (long, short) = (Tensor::randn([3])?, Tensor::randn([2])?);
    assert_close(&run(&model, std::slice::from_ref(&long))[0], &long.exp().sin().abs());
    assert_close(&run(&model, std::slice::from_ref(&short))[0], &short.exp().cos().abs());
    assert_eq!(kernels(&model, &[long]).len(), 1);
    Ok(())
}

/// A function with a default attribute, called by another.
pub fn with_functions() -> proto::Model {
    let refer = |name: &str, to: &str| Attribute {
        ref_attr_name: to.into(),
        ..Attribute::float(name, 0.0)
    };
    let define = |name: &str, node, attribute_proto| proto::Function {
        name: name.into(),
        input: vec!["x".into()],
        output: vec!["y".into()],
        node,
        attribute_proto,
        ..Default::default()
    };
    let leak = define(
        "Leak",
        vec![node("LeakyRelu x > y", [refer("alpha", "slope")])],
        vec![Attribute::float("slope", 0.5)],
    );
    let twice = define(
        "Twice",
        vec![node("Leak x > h", []), node("Leak h > y", [refer("slope", "second")])],
        vec![],
    );
    let calls =
        vec![node("Twice y > h", [Attribute::float("second", 0.25)]), node("Twice h > x", [])];
    proto::Model { functions: vec![leak, twice], ..file(18, graph("y > h x", calls, &[])) }
}

#[test]
fn functions_have_their_own_names_and_defaults() -> Result<()> {
    let outputs = run(&load(&with_functions())?, &[tensor![-32f32, 1.0]]);
    assert_close(&outputs[0], &tensor![-4f32, 1.0]);
    assert_close(&outputs[1], &tensor![-1f32, 1.0]);
    Ok(())
}

/// A norm, attention and GELU, as an exporter at opset 11 spells them.
pub fn spelled_out(weight: Tensor) -> proto::Model {
    let mut all = nodes(
        "Sub x mean > d; Pow d two > squares; Add variance eps > padded; Sqrt padded > deviation;
         Div d deviation > unit; Mul unit weight > scaled; Add scaled bias > h;
         MatMul h turned > scores; Div scores two > cooled; Add cooled mask > masked; MatMul weights h > a;
         Div a root > inner; Erf inner > erf; Add erf one > gate; Mul a gate > gated; Mul gated half > y",
    );
    all.extend(
        ["ReduceMean x > mean", "ReduceMean squares > variance"]
            .map(|it| node(it, [ints("axes", &[-1])])),
    );
    all.push(node("Transpose h > turned", [ints("perm", &[0, 1, 3, 2])]));
    all.push(node("Softmax masked > weights", [Attribute::int("axis", 3)]));
    let numbers =
        [("two", 2f32), ("eps", 1e-3), ("root", 2f32.sqrt()), ("one", 1.0), ("half", 0.5)];
    let mut weights = numbers.map(|(name, value)| (name, Tensor::new(value))).to_vec();
    weights.extend([("weight", weight), ("bias", tensor![0.1f32, 0.2, 0.3, 0.4])]);
    file(11, graph("x mask > y", all, &weights))
}

#[test]
fn attention_norms_and_gelu_become_named_ops_whatever_their_shapes() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::randn([2, 1, 3, 4])?;
    // The second row sees only keys that all have the lowest number added, and so sees them equally.
    let padding =
        tensor![[0.0, 0.0, f32::MIN], [f32::MIN, f32::MIN, f32::MIN]].reshape([2, 1, 1, 3])?;
    let cases = [
        (Tensor::randn([4])?, padding, true),
        (Tensor::randn([3, 4])?, Tensor::randn([5, 3, 3])?, false),
    ];
    for (weight, mask, is_usual) in cases {
        let h = x.layer_norm([4], None, None, 1e-3)? * &weight + tensor![0.1f32, 0.2, 0.3, 0.4];
        let y = (h.matmul(&h.mt()?)? / 2.0 + &mask).softmax(-1)?.matmul(&h)?.gelu();
        let (model, inputs) = (load(&spelled_out(weight))?, [x.clone(), mask]);
        assert_close(&run(&model, &inputs)[0], &y);
        if is_usual {
            let eager: usize =
                profile(|| model.call(&inputs)).1.ops().iter().map(|row| row.calls).sum();
            assert_eq!((eager, kernels(&model, &inputs).len()), (3, 3));
        }
    }
    Ok(())
}

#[test]
fn attention_takes_on_the_scales_of_its_queries_and_keys() -> Result<()> {
    manual_seed(0)?;
    let lines = "Mul q root > rooted; Div k two > halved; MatMul rooted halved > scores;
        Add scores mask > masked; Softmax masked > weights; MatMul weights v > y";
    let numbers = [("root", Tensor::new(0.3f32)), ("two", Tensor::new(2f32))];
    let model = load(&file(18, graph("q k v mask > y", nodes(lines), &numbers)))?;
    // Two more kernels find the keys that the mask hides, once there are enough to skip.
    for (len, launches) in [(5, 1), (256, 3)] {
        let (q, v) = (Tensor::randn([2, 1, len, 16])?, Tensor::randn([2, 1, len, 16])?);
        let k = Tensor::randn([2, 1, len, 16])?.mt()?;
        // The second sequence has no key without the lowest number, and so sees them all equally.
        let is_padding = Tensor::arange(len)?.ge(tensor![3, 0].reshape([2, 1, 1, 1])?)?;
        let mask = is_padding.to(DType::F32)? * f32::MIN;
        let y = ((&q * 0.3).matmul(&(&k / 2.0))? + &mask).softmax(-1)?.matmul(&v)?;
        let inputs = [q, k, v, mask];
        assert_close(&run(&model, &inputs)[0], &y);
        let eager: usize =
            profile(|| model.call(&inputs)).1.ops().iter().map(|row| row.calls).sum();
        assert_eq!(eager, launches);
    }
    Ok(())
}

#[test]
fn attention_does_not_take_on_a_division_of_integers() -> Result<()> {
    let mut lines = nodes(
        "Div q two > halved; MatMul halved k > sums; Softmax scores > weights; MatMul weights v > y",
    );
    lines.push(node("Cast sums > scores", [Attribute::int("to", 1)]));
    let model = load(&file(18, graph("q k v > y", lines, &[("two", Tensor::new(2i64))])))?;
    let inputs = [tensor![[[3i64]]], tensor![[[0i64, 1]]], tensor![[[0f32], [1.0]]]];
    assert_close(&run(&model, &inputs)[0], &tensor![[[1f32]]].sigmoid());
    Ok(())
}

#[test]
fn only_weights_are_parameters_and_plans_see_them_train() -> Result<()> {
    manual_seed(0)?;
    let lines = "Gemm x w b > h; BatchNormalization h scale shift mean var > n; Dropout n > d; Mul d half > y";
    let vectors = ["b", "scale", "shift", "mean", "var"].map(|name| (name, tensor![1f32, 1.0]));
    let weights =
        [&vectors[..], &[("w", Tensor::randn([3, 2])?), ("half", Tensor::new(0.5f32))]].concat();
    let model = load(&file(15, graph("x w > y", nodes(lines), &weights)))?;
    let names = |all: Vec<(String, Variable)>| Vec::from_iter(all.into_iter().map(|it| it.0));
    assert_eq!(names(model.named_parameters()), ["b", "scale", "shift", "w"]);
    assert_eq!(names(model.state()), ["b", "scale", "shift", "mean", "var", "w"]);

    let x = Tensor::randn([32, 3])?;
    let (target, before) =
        (x.matmul(&Tensor::randn([3, 2])?)?, run(&model, std::slice::from_ref(&x)).remove(0));
    let optimizer = optim::Adam::new(model.parameters(), 0.05)?;
    let step = compile(|x: &Tensor| {
        optimizer.step(nn::mse_loss(&model.forward(x)?, &target)?.backward()?)
    });
    (0..300).try_for_each(|_| step.call(&x))?;
    let loss = |y: &Tensor| nn::mse_loss(y, &target)?.item::<f32>();
    assert!(loss(&run(&model, std::slice::from_ref(&x))[0])? < 1e-3 * loss(&before)?);

    model.train()?;
    assert!((16..48).contains(&model.forward(&x)?.count_nonzero(..)?.item::<i64>()?));
    Ok(())
}

#[test]
fn values_may_be_in_typed_fields_or_sparse() -> Result<()> {
    let typed = |name: &str, element: ElementType, int32_data: Vec<i32>| proto::Tensor {
        name: name.into(),
        dims: vec![2],
        data_type: element as i32,
        int32_data,
        ..Default::default()
    };
    let mut main = graph("> half byte nibble sparse", Vec::new(), &[]);
    main.initializer = vec![
        typed("half", ElementType::F16, vec![0x3c00, 0xc000]),
        typed("byte", ElementType::I8, vec![-128, 127]),
        typed("nibble", ElementType::I4, vec![0x7f]),
    ];
    let (values, indices) = (stored("sparse", &tensor![5f32]), stored("", &tensor![[1i64, 0]]));
    main.sparse_initializer = vec![proto::SparseTensor {
        values: Some(values),
        indices: Some(indices),
        dims: vec![2, 2],
    }];
    let outputs = run(&load(&file(21, main))?, &[]);
    let found = outputs.iter().map(Tensor::to_vec).collect::<Result<Vec<Vec<f32>>>>()?;
    assert_eq!(found, [&[1.0, -2.0][..], &[-128.0, 127.0], &[-1.0, 7.0], &[0.0, 0.0, 5.0, 0.0]]);
    Ok(())
}

#[test]
fn the_top_bit_of_a_u64_is_not_a_sign() -> Result<()> {
    let mut all = nodes("Greater a b > more; Max a b > most");
    all.push(node("Cast most > y", [Attribute::int("to", ElementType::F64 as i64)]));
    let inputs = [1e19, 5.0].map(|it: f64| {
        Value::typed(&Tensor::from_slice(&[it], 1).unwrap(), ElementType::U64).unwrap()
    });
    let outputs = load(&file(18, graph("a b > more y", all, &[])))?.run(&inputs)?;
    assert_eq!((outputs[0].tensor()?.item()?, outputs[1].tensor()?.item()?), (true, 1e19));
    assert_fails(
        load(&file(18, graph("a b > y", nodes("Div a b > y"), &[])))?.run(&inputs),
        "2^63",
    );
    Ok(())
}

#[test]
fn strings_pass_through_operators_that_move_elements() -> Result<()> {
    let all = vec![
        node("Concat a b > both", [Attribute::int("axis", 0)]),
        node("Gather both at > y", []),
    ];
    let model = load(&file(18, graph("a b > y", all, &[("at", tensor![-1i64, 0])])))?;
    let words = |text: &str| Value::strings(text.split(' ').map(Into::into).collect(), &[2]);
    for (a, b, wanted) in
        [("a b", "c d", ["d", "a"]), ("e f", "g h", ["h", "e"]), ("i j", "k l", ["l", "i"])]
    {
        assert_eq!(model.run(&[words(a)?, words(b)?])?[0].to_strings()?, wanted);
    }
    Ok(())
}

/// The results are ONNX Runtime's.
#[test]
fn the_nearest_pixel_does_not_hang_on_the_last_bit_of_a_scale() -> Result<()> {
    let resized = |len: usize, line: &str, setting: Tensor| -> Result<Vec<f32>> {
        let modes = [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
        let resize = node(line, modes.map(|(name, mode)| Attribute::text(name, mode)));
        let model = load(&file(18, graph("x > y", vec![resize], &[("by", setting)])))?;
        run(&model, &[Tensor::arange(len)?.to(DType::F32)?])[0].to_vec()
    };
    assert_eq!(resized(15, "Resize x _ by > y", tensor![0.2f32])?, [0.0, 5.0, 10.0]);
    assert_eq!(resized(9, "Resize x _ by > y", tensor![1f32 / 3.0])?, [0.0, 3.0, 6.0]);
    assert_eq!(resized(14, "Resize x _ _ by > y", tensor![18i64])?[9], 7.0);
    Ok(())
}
