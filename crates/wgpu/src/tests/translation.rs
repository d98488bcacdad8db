//! Every shader that the suite's calls need translates to Metal's and DirectX's languages. This
//! needs no adapter: the reference runs the calls.

use std::collections::HashSet;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rushlight_kernel::{Backend, Call, Launch, Op, Reference, Result};
use rushlight_suite::Intercept;
use rushlight_system::Lock;
use wgpu::{Features, Limits};

use crate::abilities::Abilities;
use crate::kernels;
use crate::plan::Step;
use crate::shader::Source;

struct Translator {
    abilities: Abilities,
    seen: Lock<HashSet<Source>>,
}

fn translate(source: &Source, abilities: Abilities) {
    let text = source.link().0;
    let module = naga::front::wgsl::parse_str(&text);
    let module = module.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    let mut allowed = Capabilities::empty();
    allowed.set(Capabilities::SHADER_FLOAT16, abilities.f16);
    allowed.set(Capabilities::SUBGROUP, abilities.subgroups);
    allowed.set(Capabilities::FLOAT64 | Capabilities::SHADER_INT64, abilities.f64);
    let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));

    // Neither API is ever given a shader with f64.
    if abilities.f64 {
        return;
    }
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, names) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(matches!(names.entry_point_names[..], [Ok(_)]), "{text}");

    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
    let (mut output, pipeline) = (String::new(), Default::default());
    let names = hlsl::Writer::new(&mut output, &options, &pipeline).write(&module, &info, None);
    assert!(matches!(names.unwrap().entry_point_names[..], [Ok(_)]), "{text}");
}

impl Translator {
    fn translate(&self, call: &Call) -> Result<()> {
        for step in kernels::plan(call, self.abilities)?.steps {
            match step {
                Step::Dispatch { shader, .. } if self.seen.lock().insert(shader.clone()) => {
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

/// Gives the shaders that it met.
fn translate_suite(features: Features, seed: u64) -> HashSet<Source> {
    use rushlight_suite::*;
    let abilities = Abilities::new(features, &Limits::defaults());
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
    seen
}

#[test]
fn shaders_translate_for_metal_and_directx() {
    translate_suite(Features::SHADER_F16 | Features::SUBGROUP, 0);
}

#[test]
fn shaders_without_optional_features_translate_too() {
    let shaders = translate_suite(Features::empty(), 48);
    // Browsers have stricter compilers than naga, so the page's test gives them these.
    if let Ok(folder) = std::env::var("RUSHLIGHT_SHADERS") {
        for (number, shader) in shaders.iter().enumerate() {
            std::fs::write(format!("{folder}/{number}.wgsl"), shader.link().0).unwrap();
        }
    }
}

#[test]
fn shaders_in_f64_are_valid() {
    translate_suite(Features::SHADER_F64 | Features::SHADER_INT64, 96);
}
