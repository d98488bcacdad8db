//! Quantised models: their products are of bytes, and give what the standard's formulas give.

use rushlight::inspect;
use rushlight::nn::ConvOptions;

use super::*;

/// Seeded integers over the whole range of an 8-bit type, as i32.
fn integers(shape: &[usize], element: ElementType) -> Tensor {
    let low = if element == ElementType::I8 { -128 } else { 0 };
    Tensor::rand(shape).unwrap().map(|x| (x * 256).floor() + low).to(DType::I32).unwrap()
}

fn add_bytes(graph: &mut proto::Graph, name: &str, values: &Tensor, element: ElementType) {
    let tensor = stored(name, &values.to(DType::U8).unwrap());
    graph.initializer.push(proto::Tensor { data_type: element as i32, ..tensor });
}

/// The kernels of one more `run`, by name.
fn kernels(model: &Model, x: &Tensor) -> String {
    inspect::profile(|| model.run(&[x.into()]).unwrap()).1.to_chrome_trace()
}

const BYTES: [ElementType; 2] = [ElementType::U8, ElementType::I8];

#[test]
fn dynamic_products_are_exact_for_any_zero_points_and_shapes() -> Result<()> {
    rushlight::manual_seed(0)?;
    for element in BYTES {
        for zeros in [integers(&[], element), integers(&[6], element), Tensor::zeros([6])?] {
            let zeros = zeros.to(DType::I32)?;
            let (matrix, filters) = (integers(&[5, 6], element), integers(&[6, 2, 3, 3], element));
            let mut lines = nodes("DynamicQuantizeLinear x > q s z; MatMulInteger q m z zeros > p");
            let window = [ints("pads", &[1, 0, 1, 2]), Attribute::int("group", 2)];
            lines.push(node("ConvInteger q f z zeros > c", window));
            let mut graph = graph("x > q z p c", lines, &[]);
            for (name, values) in [("m", &matrix), ("f", &filters), ("zeros", &zeros)] {
                add_bytes(&mut graph, name, values, element);
            }
            let model = load(&file(21, graph))?;
            // The first shape has a plan, and the second runs eagerly on what that packed.
            for height in [4, 7] {
                let outputs = run(&model, &[Tensor::randn([2, 4, height, 5])?]);
                let x = outputs[0].to(DType::I32)? - &outputs[1];
                assert!(outputs[2].equal(&x.matmul(&(&matrix - &zeros))?)?);
                let filters = &filters - zeros.reshape((-1, 1, 1, 1))?;
                let grouped = ConvOptions::default().groups(2);
                assert!(outputs[3].equal(&x.pad([0, 2, 1, 1])?.conv2d(&filters, None, grouped)?)?);
            }
        }
    }
    Ok(())
}

#[test]
fn dynamic_quantisation_gives_the_same_bytes_in_any_layout() -> Result<()> {
    rushlight::manual_seed(4)?;
    let model = load(&file(21, graph("x > q s z", nodes("DynamicQuantizeLinear x > q s z"), &[])))?;
    let random = Tensor::randn([2, 20_011])?;
    let halfway = tensor![[-10.0f32, 0.5, 1.5], [2.5, -0.5, 245.0]];
    let with = |odd: f32| tensor![[1.0, odd], [-2.0, 3.0]];
    let odd = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(with);
    let plain = [random.abs(), -random.abs(), random, halfway, Tensor::zeros([2, 3])?];
    for x in plain.into_iter().chain(odd) {
        // The CPU's routine takes only row-major tensors, and leaves the rest to the definition.
        let found = model.call(std::slice::from_ref(&x))?;
        let wanted = model.call(&[x.t()?.contiguous().t()?])?;
        assert!(found[0].equal(&wanted[0])? && found[2].equal(&wanted[2])?, "{x}");
        let [found, wanted] = [found[1].item::<f32>()?, wanted[1].item::<f32>()?];
        assert!(found == wanted || (found.is_nan() && wanted.is_nan()), "{x}");
    }
    Ok(())
}

#[test]
fn a_dynamic_product_takes_on_its_scales_and_bias() -> Result<()> {
    rushlight::manual_seed(1)?;
    let (weight, scales, bias) =
        (integers(&[8, 3], ElementType::I8), Tensor::rand([3])?, Tensor::randn([3])?);
    let mut lines =
        nodes("DynamicQuantizeLinear x > q s z; Mul s scales > both; MatMulInteger q w z > p");
    lines.push(node("Cast p > real", [Attribute::int("to", 1)]));
    lines.extend(nodes("Mul real both > scaled; Add bias scaled > y"));
    let mut graph =
        graph("x > y q s z", lines, &[("scales", scales.clone()), ("bias", bias.clone())]);
    add_bytes(&mut graph, "w", &weight, ElementType::I8);
    let model = load(&file(21, graph))?;
    for rows in [2, 5] {
        let x = Tensor::randn([1, rows, 8])?;
        let [y, q, scale, zero] = &run(&model, std::slice::from_ref(&x))[..] else { panic!() };
        let sums = (q.to(DType::I32)? - zero).matmul(&weight)?.to(DType::F32)?;
        assert!(y.equal(&(sums * (scale * &scales) + &bias))?);
        assert!(kernels(&model, &x).contains("integer_matmul"));
    }
    Ok(())
}

#[test]
fn qdq_products_are_of_bytes_if_their_scales_allow() -> Result<()> {
    rushlight::manual_seed(2)?;
    // Scales along a weight's inputs cannot be taken out of its sums.
    for (element, axis) in [(ElementType::U8, 0), (ElementType::I8, 0), (ElementType::I8, 1)] {
        let (filters, matrix) = (integers(&[4, 4, 3, 3], element), integers(&[4, 4], element));
        let (zero, zeros) = (integers(&[], element), integers(&[4], element));
        // Powers of two keep the floats exact, so both ways round alike.
        let (scale, wide) = (Tensor::new(0.125f32), Tensor::new(2f32));
        let (scales, bias) = (tensor![1.0, 0.5, 0.25, 2.0] / 64, tensor![1.0, -2.0, 0.5, 3.0]);
        let along = || [Attribute::int("axis", axis)];
        let mut lines = nodes("QuantizeLinear x s z > xq; DequantizeLinear xq s z > xd");
        lines.extend([
            node("DequantizeLinear f scales zeros > fd", along()),
            node("DequantizeLinear m scales zeros > md", along()),
            node("Conv xd fd bias > c", [ints("pads", &[1; 4])]),
            node("QuantizeLinear c wide z > cq", []),
            node("Reshape cq rows > rq", []),
            node("DequantizeLinear rq wide z > rd", []),
            node("Gemm rd md bias > y", [Attribute::int("transB", 1)]),
        ]);
        let floats = [("s", &scale), ("wide", &wide), ("scales", &scales), ("bias", &bias)];
        let mut weights = Vec::from(floats.map(|(name, tensor)| (name, tensor.clone())));
        weights.push(("rows", tensor![-1, 4]));
        let mut graph = graph("x > y cq", lines, &weights);
        for (name, values) in [("f", &filters), ("m", &matrix), ("z", &zero), ("zeros", &zeros)] {
            add_bytes(&mut graph, name, values, element);
        }
        let model = load(&file(21, graph))?;

        let low = if element == ElementType::I8 { -128 } else { 0 };
        let quantized =
            |x: &Tensor, scale: &Tensor| ((x / scale).round() + &zero).clamp(low, low + 255);
        let decoded = |weight: &Tensor| -> Result<Tensor> {
            let last = weight.movedim(axis as isize, -1)?;
            ((last - &zeros) * &scales).movedim(-1, axis as isize)
        };
        let x = Tensor::randn([1, 4, 5, 5])?;
        let padded = ConvOptions::default().padding(1);
        let input = (quantized(&x, &scale)? - &zero) * &scale;
        let middle = quantized(&input.conv2d(&decoded(&filters)?, Some(&bias), padded)?, &wide)?;
        let rows = ((&middle - &zero) * &wide).reshape((-1, 4))?;
        let outputs = run(&model, std::slice::from_ref(&x));
        assert_close(&outputs[0], &rows.linear(&decoded(&matrix)?, Some(&bias))?);
        assert_close(&outputs[1], &middle.to(element.dtype())?);
        for kernel in ["integer_conv", "integer_matmul"] {
            assert_eq!(kernels(&model, &x).contains(kernel), axis == 0, "{kernel}");
        }
    }
    Ok(())
}

#[test]
fn large_weights_are_read_from_their_place_in_the_file() -> Result<()> {
    rushlight::manual_seed(3)?;
    let (table, weight) = (integers(&[700, 100], ElementType::I8), Tensor::randn([100, 200])?);
    let lines = nodes("Gather table ids > rows; DequantizeLinear rows s > x; MatMul x w > y");
    let mut graph = graph("ids > y", lines, &[("w", weight.clone()), ("s", Tensor::new(0.5f32))]);
    add_bytes(&mut graph, "table", &table, ElementType::I8);
    let bytes = file(21, graph).encode_to_vec();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, &bytes)?;

    let ids = tensor![699, 0, 31];
    let wanted = (table.index_select(0, &ids)? * 0.5).matmul(&weight)?;
    assert_close(&run(&Model::open(&path)?, &[ids])[0], &wanted);
    std::fs::write(&path, &bytes[..bytes.len() / 2])?;
    assert_fails(Model::open(&path), "truncated");
    Ok(())
}
