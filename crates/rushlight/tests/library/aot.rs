//! Exported plans: their source is compiled and run, and must give what the library does.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use rushlight::aot::{Export, Source};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

type Function = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

/// A call of an exported function, and what the library gives for it: `None` for an error.
struct Call {
    name: String,
    arguments: Vec<Tensor>,
    shapes: Vec<Tensor>,
    expected: Option<Vec<Tensor>>,
}

/// Functions of floats `[3, 4]` and integers `[3, 4]` from 0 to 3, which between them use every
/// kernel and every kind of view.
fn functions() -> Result<Vec<Function>> {
    let conv = nn::Conv2d::new(1, 2, 2)?;
    let (norm, head) = (nn::LayerNorm::new(3)?, nn::Linear::new(3, 4)?);
    let model = nn::sequential![
        conv,
        Tensor::gelu,
        |x: &Tensor| x.max_pool2d([2, 1])?.flatten(-2, -1),
        norm,
        nn::Dropout::new(0.25),
        head
    ];
    let (optimizer, weights) = (optim::AdamW::new(model.parameters(), 0.05)?, model.parameters());
    let (cache, table) = (Variable::buffer(Tensor::zeros([5, 4])?)?, Tensor::rand([2000])?);
    let nan = |x: &Tensor| x.map(|x| x.gt(0.8).select(f64::NAN, (x * 2).round()));
    Ok(vec![
        Box::new(move |a| {
            let logits = model.forward(&a[0].reshape([1, 1, 3, 4])?)?.squeeze(0)?;
            let loss = nn::cross_entropy(&logits, &a[1].select(0, 0)?.narrow(0, 0, 2)?)?;
            let gradients = loss.backward()?;
            let norm = gradients.norm(2.0)?;
            optimizer.step(gradients.clip_norm(0.5)?).map(|()| vec![loss.detach(), norm])
        }),
        Box::new(move |_| Ok(weights.iter().map(|weight| weight.get().detach()).collect())),
        Box::new(|a| {
            let all = [Tensor::sin, Tensor::tan, Tensor::asinh, Tensor::acosh, Tensor::erf];
            let mut results = Vec::from(all.map(|f| f(&(&a[0] * 3.0))));
            results.extend([a[0].log(), a[0].abs().pow(&a[0])?, a[0].fmod(0.3)?, a[0].floor()]);
            results.extend([a[0].atan2(&a[1])?, a[0].to(DType::F64)?.softplus(), a[0].relu()]);
            Ok(results)
        }),
        Box::new(|a| {
            let (n, huge) = (&a[1] - 2, (&a[0] * 1e30).to(DType::I64)?);
            let mut results = vec![n.abs(), n.pow(&a[1])?, n.remainder(3)?, n.bitwise_not()];
            results.extend([huge.gt(0)?, (&huge + &huge).lt(0)?, (&n * 100).to(DType::U8)?]);
            results.extend([n.to(DType::I32)?.matmul(&a[1].to(DType::I32)?.t()?)?, n.any(0)?]);
            results.push(n.gt(0)?.logical_xor(a[0].to(DType::Bool)?)?.to(DType::F32)?);
            Ok(results)
        }),
        Box::new(move |a| {
            let (x, cube) = (nan(&a[0]), a[0].reshape([3, 2, 2])?.flip([0, 2])?);
            let mut results = vec![x.amax(0)?, x.argmax(1)?, x.t()?.argmin(..)?, cube.sum([0, 2])?];
            results.extend([a[1].prod(1)?, a[1].argmax(0)?, a[0].narrow(1, 0, 0)?.sum(1)?]);
            results.extend([(&table * a[0].mean(..)?).sum(..)?, cube.cumsum(1)?]);
            let pairs = [x.cummax(1)?, a[1].cummin(0)?, x.flatten(0, 1)?.sort(0)?];
            let pairs = pairs.into_iter().chain([a[1].t()?.sort_descending(0)?]);
            results.extend(pairs.flat_map(<[_; 2]>::from));
            Ok(results)
        }),
        Box::new(|a| {
            let (x, none) = (a[0].with_grad()?, a[0].narrow(1, 0, 0)?);
            let joined = Tensor::cat(&[x.gather(1, &a[1])?, x.flip(1)?.softmax(0)?], 1)?;
            let total = joined.unfold(1, 3, 2)?.square().sum(..)? + x.narrow(0, 1, 2)?.sum(..)?;
            let gradient = total.backward()?.of(&x)?.clone();
            let batched = a[0].reshape([3, 2, 2])?.matmul(&a[0].narrow(0, 1, 2)?)?;
            // Results that are views, arguments, repeats and constants.
            let mut results =
                vec![gradient.t()?, gradient.clone(), gradient, a[1].clone(), batched];
            results.extend([Tensor::ones([2, 2])?, none.matmul(&none.t()?)?, none]);
            Ok(results)
        }),
        Box::new(move |a| {
            cache.write_slice(0, &a[1].select(0, 0)?.select(0, 1)?, &a[0].narrow(0, 0, 2)?)?;
            Ok(vec![cache.get(), Tensor::randn([3])?, Tensor::randperm(20)?])
        }),
        Box::new(|a| Ok(vec![(&a[1] * 7 + 1).trunc_divide(&a[1] - 9)?])),
        Box::new(|a| Ok(vec![a[0].gather(1, &a[1])?])),
    ])
}

/// The source, and three rounds of calls to make of it, then two that must fail.
fn exported() -> Result<(Source, Vec<Call>)> {
    manual_seed(5)?;
    let draw = || Ok(vec![Tensor::randn([3, 4])?, Tensor::randint(0, 4, [3, 4])?]);
    let rounds = (0..3).map(|_| draw()).collect::<Result<Vec<_>>>()?;
    let (functions, mut export) = (functions()?, Export::new("all")?);
    for (i, function) in functions.iter().enumerate() {
        let compiled = compile(|arguments: &[Tensor]| function(arguments));
        export = export.function(&format!("f{i}"), &compiled, &rounds[0])?;
    }
    let (source, mut calls) = (export.finish()?, Vec::new());
    for (arguments, i) in rounds.iter().flat_map(|a| (0..functions.len()).map(move |i| (a, i))) {
        let (name, shapes) = (format!("f{i}"), functions[i](arguments)?);
        calls.push(Call {
            name,
            arguments: arguments.clone(),
            expected: Some(shapes.clone()),
            shapes,
        });
    }
    for i in functions.len() - 2..functions.len() {
        let arguments = vec![rounds[0][0].clone(), Tensor::full([3, 4], 9)?];
        assert!(functions[i](&arguments).is_err());
        let shapes = calls[i].shapes.clone();
        calls.push(Call { name: format!("f{i}"), arguments, shapes, expected: None });
    }
    Ok((source, calls))
}

fn listed(tensor: &Tensor) -> String {
    let list = match tensor.dtype() {
        DType::F32 => format!("{:?}", tensor.to_vec::<f32>().unwrap()),
        _ => format!("{:?}", tensor.to_vec::<i64>().unwrap()),
    };
    list[1..list.len() - 1].into()
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a program that prints a line for each result, or "failed" for a call.
fn compare(program: &Path, calls: &[Call]) {
    let printed = run(&mut Command::new(program));
    let mut lines = printed.lines();
    for call in calls {
        let Some(results) = &call.expected else {
            assert_eq!(lines.next(), Some("failed"));
            continue;
        };
        for (i, expected) in results.iter().enumerate() {
            println!("result {i} of {}", call.name);
            let words = lines.next().unwrap().split_whitespace();
            let found: Vec<f64> = words.map(|word| word.parse().unwrap()).collect();
            assert_close(expected, &found);
        }
    }
    assert_eq!(lines.next(), None);
}

#[test]
fn exported_rust_gives_the_librarys_results() -> Result<()> {
    let (source, calls) = exported()?;
    // The system's functions stand in for the libm crate, which a bare `rustc` cannot find.
    let mut text = String::from("#[allow(unused)] mod libm { unsafe extern \"C\" {\n");
    for (suffix, float) in [("f", "f32"), ("", "f64")] {
        for name in
            "fabs floor rint sqrt exp expm1 log log1p sin cos tan asinh acosh erf".split(' ')
        {
            writeln!(text, "pub safe fn {name}{suffix}(x: {float}) -> {float};").unwrap();
        }
        for name in ["pow", "fmod", "atan2"] {
            writeln!(text, "pub safe fn {name}{suffix}(x: {float}, y: {float}) -> {float};")
                .unwrap();
        }
    }
    text += "} }\n";
    text += &source.rust();
    text += "fn main() {
        let mut arena = vec![0xAA; ARENA_BYTES];
        let refused = Plan::new(&mut arena[1..]).err().unwrap().to_string();
        assert!(refused.contains(&format!(\"{ARENA_BYTES} bytes are needed\")));
        let mut plan = Plan::new(&mut arena).unwrap();\n";
    for call in &calls {
        let mut list = Vec::from_iter(call.arguments.iter().map(|x| format!("&[{}]", listed(x))));
        let mut prints = String::new();
        for (i, result) in call.shapes.iter().enumerate() {
            let (dtype, len) = (result.dtype(), result.numel());
            writeln!(text, "let mut r{i} = [{dtype}::default(); {len}];").unwrap();
            list.push(format!("&mut r{i}"));
            let by = if dtype == DType::Bool { "as u8" } else { "" };
            prints += &format!("for x in r{i} {{ print!(\"{{}} \", x {by} as f64) }} println!();");
        }
        let call = format!("plan.{}({})", call.name, list.join(", "));
        writeln!(text, "if {call}.is_ok() {{ {prints} }} else {{ println!(\"failed\") }}").unwrap();
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("plan.rs"), text + "}")?;
    let flags = ["--edition=2024", "-Dwarnings", "plan.rs"];
    run(Command::new("rustc").args(flags).current_dir(&folder));
    compare(&folder.path().join("plan"), &calls);
    Ok(())
}

#[test]
#[ignore = "needs a C compiler"]
fn exported_c_gives_the_librarys_results() -> Result<()> {
    let (source, calls) = exported()?;
    let mut text = String::from(
        "#include <assert.h>\n#include <stdio.h>\n#include \"all.h\"
        int main(void) {
            static unsigned char arena[ALL_ARENA_BYTES];
            all_plan plan;
            assert(all_init(&plan, arena, sizeof arena - 1) == ALL_ARENA_TOO_SMALL);
            assert(all_f7(&plan, (float[12]){0}, (int64_t[12]){0}, (int64_t[12]){0}) == ALL_NULL_POINTER);
            assert(all_init(&plan, arena, sizeof arena) == ALL_OK);\n",
    );
    let kind = |tensor: &Tensor| match tensor.dtype() {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I64 => "int64_t",
        DType::I32 => "int32_t",
        DType::U8 => "uint8_t",
        _ => "bool",
    };
    for call in &calls {
        let array = |x: &Tensor| format!("({}[]){{{}}}", kind(x), listed(x));
        let (mut list, mut prints) =
            (Vec::from_iter(call.arguments.iter().map(array)), String::new());
        text += "{\n";
        for (i, result) in call.shapes.iter().enumerate() {
            let len = result.numel();
            writeln!(text, "{} r{i}[{}];", kind(result), len.max(1)).unwrap();
            list.push(format!("r{i}"));
            prints += &format!(
                "for (int i = 0; i < {len}; i++) {{ printf(\"%.17g \", (double)r{i}[i]); }} puts(\"\");"
            );
        }
        let call = format!("all_{}(&plan, {})", call.name, list.join(", "));
        writeln!(text, "if ({call} == ALL_OK) {{ {prints} }} else puts(\"failed\"); }}").unwrap();
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("main.c"), text + "}")?;
    std::fs::write(folder.path().join("all.h"), source.c_header())?;
    std::fs::write(folder.path().join("all.c"), source.c_source())?;
    let flags = "-std=c11 -Wall -Wextra -Wpedantic -Werror -fsanitize=address,undefined \
                 -fno-sanitize-recover=all main.c all.c -lm -o plan";
    run(Command::new("cc").args(flags.split_whitespace()).current_dir(&folder));
    compare(&folder.path().join("plan"), &calls);
    Ok(())
}

#[test]
fn only_what_is_written_takes_room_in_the_arena() -> Result<()> {
    let (model, x) = (nn::Linear::new(100, 100)?, Tensor::zeros([1, 100])?);
    let predict = compile(|x: &Tensor| model.forward(x));
    let load = compile(|bias: &Tensor| model.bias.as_ref().unwrap().set(bias));
    let export = || Export::new("net")?.function("predict", &predict, &x);
    assert!(export()?.finish()?.arena_bytes() < 8);
    let loading = export()?.function("load", &load, &Tensor::zeros([100])?)?.finish()?;
    assert_eq!(loading.arena_bytes(), 400);
    assert_eq!(export()?.finish()?.rust(), export()?.finish()?.rust());
    Ok(())
}

#[test]
fn what_cannot_be_exported_is_refused() -> Result<()> {
    let (x, twice) = (Tensor::zeros([2])?, compile(|x: &Tensor| Ok(x * 2)));
    for name in ["", "a b", "x();", "9lives", "Train", "loop", "init"] {
        assert_refused(Export::new(name), "cannot be a name");
        assert_refused(Export::new("net")?.function(name, &twice, &x), "cannot be a name");
    }
    let export = Export::new("net")?.function("twice", &twice, &x)?;
    assert_refused(export.function("twice", &twice, &x), "already a function");
    let half = Export::new("net")?.function("twice", &twice, &x.to(DType::F16)?)?;
    assert!(half.finish().unwrap_err().message().contains("cannot export f16"));
    Ok(())
}

#[test]
fn a_predictor_in_training_mode_is_refused() -> Result<()> {
    let x = Tensor::zeros([4, 2])?;
    for model in [nn::sequential![nn::Dropout::new(0.5)], nn::sequential![nn::BatchNorm1d::new(2)?]]
    {
        let predict = compile(|x: &Tensor| model.forward(x));
        assert_refused(Export::new("net")?.function("predict", &predict, &x), "call `eval`");
        model.eval()?;
        assert!(
            Export::new("net")?.function("predict", &predict, &x)?.finish()?.arena_bytes() < 32
        );
    }
    Ok(())
}
