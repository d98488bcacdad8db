//! Every shader that the suite's calls need translates to Metal's and DirectX's languages. This
//! needs no adapter: the reference runs the calls. For stricter compilers than naga, such as a
//! browser's, the shaders are also written to the folder that `RUSHLIGHT_SHADERS` names.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Expression, Module, Statement, TypeInner};
use rushlight_kernel::{Backend, Call, Launch, Op, Reference, Result};
use rushlight_suite::Intercept;
use rushlight_system::Lock;
use wgpu::{Features, Limits};

use crate::abilities::Abilities;
use crate::kernels;
use crate::plan::Command;
use crate::shader::ShaderSource;

struct Translator {
    abilities: Abilities,
    seen: Lock<HashSet<ShaderSource>>,
}

fn stored_places(block: &naga::Block) -> Vec<naga::Handle<Expression>> {
    let places = block.iter().flat_map(|statement| match statement {
        Statement::Store { pointer, .. } => vec![*pointer],
        Statement::Block(inner) => stored_places(inner),
        Statement::If { accept: a, reject: b, .. }
        | Statement::Loop { body: a, continuing: b, .. } => {
            [stored_places(a), stored_places(b)].concat()
        }
        _ => Vec::new(),
    });
    places.collect()
}

/// FXC cannot store to a variable index of a vector or a matrix. It tries to unroll every loop
/// around such a store, and gives error X3511 if one has no constant bound.
fn stores_at_a_varying_component(module: &Module, info: &ModuleInfo) -> bool {
    module.functions.iter().any(|(handle, function)| {
        stored_places(&function.body).into_iter().any(|mut place| {
            loop {
                place = match function.expressions[place] {
                    Expression::AccessIndex { base, .. } => base,
                    Expression::Access { base, .. } => {
                        let TypeInner::Pointer { base: indexed, space } =
                            *info[handle][base].ty.inner_with(&module.types)
                        else {
                            // A column of a matrix.
                            return true;
                        };
                        let array = matches!(module.types[indexed].inner, TypeInner::Array { .. });
                        if !array && !matches!(space, AddressSpace::Storage { .. }) {
                            return true;
                        }
                        base
                    }
                    _ => return false,
                }
            }
        })
    })
}

#[test]
fn a_store_that_fxc_refuses_is_recognised() {
    for (place, refused) in
        [("v[i]", true), ("m[1][i]", true), ("m[i][1]", true), ("a[i].x", false)]
    {
        let text = format!(
            "fn f(i: u32) {{ var v: vec4f; var m: mat4x4f; var a: array<vec4f, 4>; \
             loop {{ {place} = 1.0; break; }} }}"
        );
        let module = naga::front::wgsl::parse_str(&text).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        assert_eq!(stores_at_a_varying_component(&module, &info.unwrap()), refused, "{place}");
    }
}

#[test]
fn no_infinity_or_nan_is_a_constant_that_fast_math_could_fold() {
    let uses = "fn f(x: f32) { infinity_f32(); nan_f32(); is_nan_f32(x); is_finite_f32(x); }";
    let text = ShaderSource::without_operands("f", uses).link().0;
    let special = |line: &&str| line.contains("INFINITE_f32") || line.starts_with("fn nan_f32");
    let functions: Vec<_> =
        text.lines().filter(|line| line.starts_with("fn ")).filter(special).collect();
    assert!(functions.len() == 2 && functions.iter().all(|line| line.contains("p.zero")), "{text}");
}

fn translate(source: &ShaderSource, abilities: Abilities) {
    let text = source.link().0;
    let module = naga::front::wgsl::parse_str(&text);
    let module = module.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    let mut allowed = Capabilities::empty();
    allowed.set(Capabilities::SHADER_FLOAT16, abilities.f16);
    allowed.set(Capabilities::SHADER_INT16, abilities.u16);
    allowed.set(Capabilities::SUBGROUP, abilities.subgroups);
    allowed.set(Capabilities::FLOAT64 | Capabilities::SHADER_INT64, abilities.f64);
    let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));

    assert!(!stores_at_a_varying_component(&module, &info), "{text}");

    // Neither API is ever given a shader with f64.
    if abilities.f64 {
        return;
    }
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, names) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(matches!(names.entry_point_names[..], [Ok(_)]), "{text}");

    // FXC, which DirectX 12 falls back on, has no later model and so no optional features.
    let plain = !(abilities.f16 || abilities.u16 || abilities.subgroups);
    let shader_model = if plain { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_2 };
    let options = hlsl::Options { shader_model, force_loop_bounding: false, ..Default::default() };
    let mut output = String::new();
    let pipeline = Default::default();
    let names = hlsl::Writer::new(&mut output, &options, &pipeline).write(&module, &info, None);
    assert!(matches!(names.unwrap().entry_point_names[..], [Ok(_)]), "{text}");
    if let Ok(folder) = std::env::var("RUSHLIGHT_SHADERS") {
        let mut hasher = DefaultHasher::new();
        source.hash(&mut hasher);
        let stem = format!("{folder}/{}-{:x}", source.entry, hasher.finish());
        std::fs::write(format!("{stem}.wgsl"), text).unwrap();
        std::fs::write(format!("{stem}.hlsl"), output).unwrap();
    }
}

impl Translator {
    fn translate(&self, call: &Call) -> Result<()> {
        for step in kernels::plan(call, self.abilities)?.steps {
            match step {
                Command::Dispatch { shader, .. } if self.seen.lock().insert(shader.clone()) => {
                    translate(&shader, self.abilities);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Intercept for Translator {
    fn accepts(&self, call: &Call) -> bool {
        if matches!(call.op, Op::Named(_)) && kernels::accepts(call, self.abilities) {
            self.translate(call).unwrap();
        }
        Reference.accepts(call)
    }
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        self.translate(call)?;
        // SAFETY: the caller makes the same promise.
        unsafe { Reference.prepare(call) }
    }
}

/// With 1 for `busy`, the cases get the shaders of large operands.
fn translate_suite(features: Features, busy: usize, seed: u64) {
    use rushlight_suite::*;
    let abilities = Abilities { busy, ..Abilities::new(features, &Limits::defaults()) };
    let translator =
        Box::leak(Box::new(OnReference(Translator { abilities, seen: Lock::default() })));
    let options =
        Options { seed, cases: 48, elements: 5000, f64: abilities.f64, ..Options::default() };
    let kernels = [map, reduce, scan, matmul, gather, scatter, write_slice, sort, fold];
    let named =
        [conv, max_pool, attention, norm, softmax, cross_entropy, dequantize, quantized_matmul];
    for family in kernels.into_iter().chain(named).chain([opcodes, casts]) {
        family(translator, &options);
    }
    let seen = std::mem::take(&mut *translator.0.seen.lock());
    let entries: HashSet<_> = seen.iter().map(|source| source.entry).collect();
    assert!(entries.len() >= 24, "only {entries:?} were reached");
}

#[test]
fn shaders_translate_for_metal_and_directx() {
    translate_suite(Features::SHADER_F16 | Features::SHADER_I16 | Features::SUBGROUP, 1, 0);
}

#[test]
fn shaders_without_optional_features_translate_too() {
    translate_suite(Features::empty(), 1, 48);
}

#[test]
fn shaders_in_f64_are_valid() {
    translate_suite(Features::SHADER_F64 | Features::SHADER_INT64, 128, 96);
}
