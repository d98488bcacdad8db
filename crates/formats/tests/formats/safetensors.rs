use std::collections::BTreeMap;
use std::fs;

use rushlight_formats::safetensors::{Description, write};
use rushlight_formats::{Archive, Element, Error, Result};
use rushlight_kernel::DType;

use crate::build::{ramp, safetensors};
use crate::{assert_refused, listing, metadata, open, values};

fn one(name: &str, dtype: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let fields = format!(r#""dtype":"{dtype}","shape":{shape},"data_offsets":[0,{}]"#, data.len());
    safetensors(&format!(r#"{{"{name}":{{{fields}}}}}"#), data)
}

fn written(tensors: &[(&str, DType, &[usize], &[u8])]) -> Result<Vec<u8>> {
    let described = tensors.iter().map(|&(name, dtype, shape, _)| Description {
        name: name.into(),
        element: Element::Native(dtype),
        shape: shape.into(),
    });
    let (mut file, notes) = (Vec::new(), BTreeMap::from([("a \"b\"".into(), "é\n".into())]));
    write(&mut file, &described.collect::<Vec<_>>(), &notes, |i, out| {
        out.write_all(tensors[i].3).map_err(Error::from)
    })?;
    Ok(file)
}

#[test]
fn what_is_written_reads_back_and_does_not_depend_on_order() {
    let (six, scalar) = (ramp(6), 7i64.to_le_bytes());
    let mut tensors: [(&str, DType, &[usize], &[u8]); 4] = [
        ("flags", DType::Bool, &[3], &[1, 0, 1]),
        ("w\"", DType::F32, &[2, 3], &six),
        ("none", DType::F16, &[0, 4], &[]),
        ("step", DType::I64, &[], &scalar),
    ];
    let file = written(&tensors).unwrap();
    tensors.reverse();
    assert_eq!(file, written(&tensors).unwrap());

    let archive = open(&file);
    assert_eq!(
        listing(&archive),
        ["flags bool [3]", "none f16 [0, 4]", "step i64 []", "w\" f32 [2, 3]"]
    );
    assert_eq!(metadata(&archive), ["a \"b\"=é\n"]);
    assert_eq!(values(&archive, "w\""), [0., 1., 2., 3., 4., 5.]);
    assert_eq!((values(&archive, "step"), values(&archive, "none")), (vec![7.], vec![]));
    assert_eq!((file.len() - 3) % 8, 0, "the wide elements come first, and are aligned");
}

#[test]
fn the_writer_refuses_what_could_not_be_read_back() {
    let message = |tensors: &[_]| written(tensors).unwrap_err().to_string();
    let byte: (_, _, &[usize], &[u8]) = ("a", DType::U8, &[1], &[0]);
    assert!(message(&[byte, byte]).contains("\"a\" is taken"));
    assert!(message(&[("__metadata__", DType::U8, &[1], &[0])]).contains("is taken"));
    assert!(
        message(&[("a", DType::U8, &[2], &[0])]).contains("has 1 bytes, but its shape needs 2")
    );
}

#[test]
fn other_element_types_widen_without_loss_or_are_refused_by_name() {
    let cases: [(&str, &[u8], DType, [f64; 2]); 9] = [
        ("I8", &[0x80, 127], DType::I32, [-128., 127.]),
        ("I16", &[0, 0x80, 1, 1], DType::I32, [-32768., 257.]),
        ("U16", &[255, 255, 1, 0], DType::I32, [65535., 1.]),
        ("U32", &[255, 255, 255, 255, 2, 0, 0, 0], DType::I64, [4294967295., 2.]),
        ("U64", &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0], DType::I64, [1., 4294967296.]),
        ("F8_E4M3", &[0x7e, 0x81], DType::BF16, [448., -1. / 512.]),
        ("F8_E5M2", &[0x7b, 0xfc], DType::BF16, [57344., f64::NEG_INFINITY]),
        ("F8_E8M0", &[0, 128], DType::BF16, [2f64.powi(-127), 2.]),
        ("BOOL", &[0, 9], DType::Bool, [0., 1.]),
    ];
    for (name, data, dtype, expected) in cases {
        let archive = open(&one("x", name, "[2]", data));
        let entry = archive.get("x").unwrap();
        assert_eq!(
            (entry.element().name(), entry.read().unwrap().0),
            (&*name.to_lowercase(), dtype)
        );
        assert_eq!((values(&archive, "x"), &*entry.stored().unwrap()), (expected.into(), data));
    }
    assert_eq!(*open(&one("x", "BOOL", "[]", &[9])).entries()[0].read().unwrap().1, [1]);
    assert_refused(&one("x", "U64", "[1]", &[255; 8]), "too large for i64");
    assert_eq!(listing(&open(&one("x", "C64", "[1]", &[0; 8]))), ["x c64 [1]"]);
    assert_refused(&one("x", "C64", "[1]", &[0; 8]), "type c64 are not supported");
}

#[test]
fn damage_is_named() {
    let file = one("w", "F32", "[4]", &ramp(4));
    assert_refused(&file[..file.len() - 1], "tensor \"w\": truncated");
    assert_refused(&file[..20], "the header: truncated");
    assert_refused(&[&file[..], &[0]].concat(), "1 stray bytes");
    assert_refused(&[&u64::MAX.to_le_bytes(), &file[8..]].concat(), "limit is 100000000");
    assert_refused(&one("w", "F32", "[1000000000]", &ramp(4)), "needs 4000000000 bytes");
    assert_refused(&one("w", "F32", "[4294967296,4294967296,0]", &[]), "too large");
    assert_refused(&one("w", "F32", "[-1]", &[]), "`shape` is not a list of sizes");
    assert_refused(&one("w", "U8", &format!("{:?}", [1; 65]), &[0]), "65 dimensions");
    assert_refused(&one("w", "F32", &"[".repeat(100_000), &[]), "recursion limit");
    let pair = |start: u8| {
        let first = r#""a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}"#;
        let second = format!(r#""dtype":"U8","shape":[1],"data_offsets":[{start},{}]"#, start + 1);
        safetensors(&format!(r#"{{{first},"b":{{{second}}}}}"#), &[0; 4])
    };
    assert_refused(&pair(1), "\"b\" overlaps");
    assert_refused(&pair(3), "\"b\" follows a gap");
    assert_refused(b"", "empty");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
    assert_refused(b"<!DOCTYPE html><html>", "web page");
}

#[test]
fn a_header_of_any_length_is_recognised() {
    let folder = tempfile::tempdir().unwrap();
    // As first bytes, these look like a brace, a space and a brace, gzip, a pickle and IDX.
    for len in [0x7b, 0x7b20, 0x08_8b1f, 0x01_0280, 0x08_0000] {
        let path = folder.path().join(len.to_string());
        fs::write(&path, safetensors(&("{}".to_string() + &" ".repeat(len - 2)), &[])).unwrap();
        assert_eq!(Archive::open(&path).unwrap().format().name(), "safetensors");
    }
}

#[test]
fn shards_come_from_the_index() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    put("1.safetensors", &one("a", "F32", "[2]", &ramp(2)));
    put("2.safetensors", &one("b", "U8", "[1]", &[9]));
    put("stale.safetensors", &one("c", "U8", "[1]", &[1]));
    let with_b_in = |file: &str| {
        let index = format!(r#"{{"weight_map": {{"a": "1.safetensors", "b": "{file}"}}}}"#);
        put("model.safetensors.index.json", index.as_bytes());
        Archive::open(folder.path()).map_err(|error| error.to_string())
    };
    let archive = with_b_in("2.safetensors").unwrap();
    assert_eq!(listing(&archive), ["a f32 [2]", "b u8 [1]"]);
    assert_eq!(values(&archive, "b"), [9.]);
    assert!(with_b_in("3.safetensors").unwrap_err().contains("3.safetensors: "));
    assert!(with_b_in("stale.safetensors").unwrap_err().contains("does not hold it"));
    assert!(with_b_in("../2.safetensors").unwrap_err().contains("outside the model's folder"));
    assert!(with_b_in("model.safetensors.index.json").unwrap_err().contains("not a safetensors"));
}

#[test]
fn a_file_that_is_rewritten_while_open_is_an_error_and_one_that_is_replaced_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (folder.path().join("w"), folder.path().join("other"));
    let (old, new) =
        (one("w", "F32", "[5000]", &ramp(5000)), one("w", "F32", "[5000]", &[0; 20_000]));
    let opened = || {
        fs::write(&path, &old).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        Archive::open(&path).unwrap()
    };
    for contents in [&new[..], &new[..100], &[]] {
        let archive = opened();
        fs::write(&path, contents).unwrap();
        let error = archive.entries()[0].read().unwrap_err().to_string();
        assert!(error.contains("has changed since it was opened"), "{error}");
    }
    let archive = opened();
    fs::write(&other, &new).unwrap();
    fs::rename(&other, &path).unwrap();
    assert_eq!(archive.entries()[0].read().unwrap().1, ramp(5000));
}

#[test]
fn a_header_and_a_tensor_may_each_take_many_reads() {
    let folder = tempfile::tempdir().unwrap();
    let (path, name) = (folder.path().join("w"), "w".repeat(200_000));
    let bytes = Vec::from_iter((0..700_001).map(|i| (i % 251) as u8));
    fs::write(&path, one(&name, "I8", "[700001]", &bytes)).unwrap();
    let expected = Vec::from_iter(bytes.iter().map(|&byte| f64::from(byte as i8)));
    assert!(values(&Archive::open(&path).unwrap(), &name) == expected);
}
