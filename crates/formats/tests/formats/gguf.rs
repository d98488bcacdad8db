use rushlight_formats::Archive;
use rushlight_kernel::Quant;

use crate::build::{Gguf, ramp};
use crate::{assert_refused, listing, metadata, open, values};

/// Every kind of metadata, and a float, an integer and a quantised tensor.
pub fn sample(big_endian: bool) -> Vec<u8> {
    let mut file = Gguf::new(3, 14, big_endian).key("general.alignment", 4).int(64, 4);
    for (kind, size) in [(0, 1), (1, 1), (2, 2), (3, 2), (4, 4), (5, 4), (10, 8), (11, 8)] {
        file = file.key(&format!("int{kind:02}"), kind).int(-2i64 as u64, size);
    }
    file =
        file.key("f32", 6).int(1e-5f32.to_bits().into(), 4).key("f64", 12).int(0.1f64.to_bits(), 8);
    file = file.key("bool", 7).int(1, 1).key("text", 8).text("é");
    file = file.key("nested", 9).int(9, 4).int(2, 8);
    file = file.int(8, 4).int(2, 8).text("a").text("\"").int(2, 4).int(0, 8);
    file = file.tensor("w", &[3, 2], 0, 0).tensor("n", &[], 26, 64).tensor("q", &[32], 2, 128);
    file = (0..6u8).fold(file.data(64, &[]), |file, i| file.int(f32::from(i).to_bits().into(), 4));
    let nibbles: Vec<u8> = (0..16).map(|i| i | (15 - i) << 4).collect();
    file.data(64, &[]).int(300, 4).data(64, &[]).int(0x3800, 2).data(1, &nibbles).bytes
}

#[test]
fn shapes_are_reversed_and_alignment_is_obeyed_in_either_byte_order() {
    for archive in [open(&sample(false)), open(&sample(true))] {
        assert_eq!(listing(&archive), ["w f32 [2, 3]", "n i32 []", "q q4_0 [32]"]);
        assert_eq!(values(&archive, "w"), [0., 1., 2., 3., 4., 5.]);
        assert_eq!(values(&archive, "n"), [300.]);
        let nibbles = (0..16).chain((0..16).rev());
        assert_eq!(
            values(&archive, "q"),
            nibbles.map(|q| 0.5 * f64::from(q - 8)).collect::<Vec<_>>()
        );
        assert_eq!(archive.get("q").unwrap().stored().unwrap()[..3], [0, 0x38, 0xf0]);
        assert_eq!(
            metadata(&archive).join(" "),
            "bool=true f32=1e-5 f64=0.1 general.alignment=64 int00=254 int01=-2 int02=65534 \
             int03=-2 int04=4294967294 int05=-2 int10=18446744073709551614 int11=-2 \
             nested=[[\"a\", \"\\\"\"], []] text=é"
        );
    }
}

#[test]
fn data_that_is_already_aligned_gets_no_padding() {
    let file = Gguf::new(1, 0, false).tensor("12345678", &[2], 0, 0);
    assert_eq!(file.bytes.len(), 64);
    assert_eq!(values(&open(&file.data(1, &ramp(2)).bytes), "12345678"), [0., 1.]);
}

#[test]
fn version_1_has_32_bit_counts() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let header = [b"GGUF", &words(&[1, 1, 0, 4])[..], b"name", &words(&[1, 2, 0, 0, 0])].concat();
    assert_eq!(values(&open(&[header, vec![0; 20], ramp(2)].concat()), "name"), [0., 1.]);
}

/// The sums are those of the `gguf` package's values, for the same two blocks of each type.
#[test]
fn each_quantised_type_decodes_to_known_values() {
    let expected: [u32; 13] = [
        0xe52a2400, 0x41063344, 0xb911dc00, 0xf6d621a5, 0x00c8a6c0, 0x73ba2b40, 0x82ea1b80,
        0x3641af6a, 0x65bcc566, 0xbc3169ac, 0xb5400000, 0xee031580, 0x3c5420f6,
    ];
    assert_eq!(Quant::ALL.len(), expected.len());
    for (quant, expected) in Quant::ALL.iter().zip(expected) {
        let blocks: Vec<_> =
            (0..2 * quant.block_bytes()).map(|i| ((i * i + 97 * i + 57) % 251) as u8).collect();
        let mut values = vec![0f32; 2 * quant.block_len()];
        quant.decode(&blocks, &mut values);
        let bits = values.iter().map(|value| (value + 0.0).to_bits());
        assert_eq!(
            bits.fold(0u32, |sum, x| sum.wrapping_mul(31).wrapping_add(x)),
            expected,
            "{quant}"
        );
    }
}

#[test]
fn a_split_model_opens_whole_from_any_part() {
    let folder = tempfile::tempdir().unwrap();
    let path = |number: u64| folder.path().join(format!("my-model-0000{number}-of-00002.gguf"));
    for (number, name) in [(1, "a"), (2, "b")] {
        let file = Gguf::new(1, 1, false).key("split.count", 2).int(2, 2).tensor(name, &[1], 0, 0);
        std::fs::write(path(number), file.data(32, &ramp(1)).bytes).unwrap();
    }
    assert_eq!(listing(&Archive::open(path(2)).unwrap()), ["a f32 [1]", "b f32 [1]"]);
    std::fs::remove_file(path(2)).unwrap();
    assert!(Archive::open(path(1)).unwrap_err().to_string().contains("00002-of-00002.gguf: "));
}

#[test]
fn damage_is_named() {
    let tensor = |sizes: &[u64], kind, offset| {
        Gguf::new(1, 0, false).tensor("w", sizes, kind, offset).data(32, &[0; 64]).bytes
    };
    assert_refused(&tensor(&[1 << 20, 1 << 10], 0, 0), "needs 4294967296 bytes, not 64");
    assert_refused(&tensor(&[1 << 40, 1 << 40], 0, 0), "too large");
    assert_refused(&tensor(&[1], 0, u64::MAX - 31), "tensor \"w\": truncated");
    assert_refused(&tensor(&[1], 0, 4), "not a multiple of the alignment 32");
    assert_refused(&tensor(&[16, 2], 8, 0), "not whole q8_0 blocks of 32");
    assert_refused(&tensor(&[256], 16, 0), "type iq2_xxs are not supported");
    assert_refused(&tensor(&[1], 999, 0), "ggml_type_999");
    assert_refused(&Gguf::new(1 << 40, 0, false).bytes, "1099511627776 tensors cannot fit");
    assert_refused(b"GGUF\x09\0\0\0", "version 9");

    let key = |kind| Gguf::new(0, 1, false).key("k", kind);
    assert_refused(&key(8).int(1 << 33, 8).bytes, "metadata \"k\": truncated");
    assert_refused(&key(9).int(0, 4).int(1 << 33, 8).bytes, "array items cannot fit");
    assert_refused(&key(13).bytes, "13 is not a type");
    let nested = (0..50_000).fold(key(9), |file, _| file.int(9, 4).int(1, 8));
    assert_refused(&nested.bytes, "nest deeper than the limit");
    let unaligned = Gguf::new(0, 1, false).key("general.alignment", 4).int(0, 4);
    assert_refused(&unaligned.bytes, "`general.alignment` cannot be \"0\"");
}
