use rushlight_formats::npy::write_header;
use rushlight_kernel::DType;

use crate::build::{npy, ramp, zip};
use crate::{assert_refused, listing, open, values};

#[test]
fn fortran_order_and_byte_order_are_undone() {
    let archive = open(&npy("'>i2'", "True", "(2L, 3L)", &[0, 0, 0, 1, 0, 2, 0, 3, 0, 4, 1, 0]));
    assert_eq!(listing(&archive), ["tensor i16 [2, 3]"]);
    assert_eq!(values(&archive, "tensor"), [0., 2., 4., 1., 3., 256.]);
}

#[test]
fn what_is_written_reads_back() {
    for shape in [&[][..], &[3], &[0, 2], &[1, 2, 3]] {
        let (mut file, data) = (Vec::new(), ramp(shape.iter().product::<usize>() as u16));
        write_header(&mut file, DType::F32, shape).unwrap();
        file.extend(&data);
        let archive = open(&file);
        assert_eq!(listing(&archive), [format!("tensor f32 {shape:?}")]);
        assert_eq!(*archive.entries()[0].read().unwrap().1, data);
        assert_eq!((file.len() - data.len()) % 64, 0);
    }
    let refused = write_header(&mut Vec::new(), DType::BF16, &[]).unwrap_err();
    assert!(refused.to_string().contains("NumPy has no bf16"));
}

#[test]
fn an_npz_lists_every_array_and_loads_the_numeric_ones() {
    let (x, names) =
        (npy("'<f4'", "False", "(2,)", &ramp(2)), npy("'<U1'", "False", "()", b"a\0\0\0"));
    for deflate in [false, true] {
        let archive = open(&zip(&[("a/x.npy", &x), ("names.npy", &names)], deflate));
        assert_eq!(listing(&archive), ["a/x f32 [2]", "names string []"]);
        assert_eq!(values(&archive, "a/x"), [0., 1.]);
    }
}

#[test]
fn damage_is_named() {
    assert_refused(&npy("'|O'", "False", "(1,)", b"\x80\x02N."), "type object are not supported");
    assert_refused(&npy("[('a', '<f4'), ('b', '<f4')]", "False", "()", &[0; 8]), "structured");
    assert_refused(&npy("'<f4'", "False", "(-1,)", &[]), "no valid `shape`");
    assert_refused(&npy("'<f4'", "False", &"(".repeat(9000), &[]), "no valid");
    assert_refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "the limit is");
    let lying = npy("'<f8'", "False", "(1000000, 1000)", &[0; 8]);
    assert_refused(&lying, "needs 8000000000 bytes, not 8");
    assert_refused(&zip(&[("x.npy", &lying)], true), "needs 8000000000 bytes, not 8");
    assert_refused(&zip(&[("photo.jpg", b"")], false), "neither .npz nor PyTorch's");

    // The zip's directory backs up the header's lie.
    let mut file = zip(&[("x.npy", &npy("'|u1'", "False", "(2000000000,)", &[0; 20_000]))], true);
    assert_refused(&file[..file.len() - 30], "truncated or damaged zip");
    let directory = file.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    file[directory + 24..][..4].copy_from_slice(&2_100_000_000u32.to_le_bytes());
    assert_refused(&file, "\"x.npy\"");
}
