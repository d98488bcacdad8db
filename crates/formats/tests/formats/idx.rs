use crate::build::{gzip, idx};
use crate::{assert_refused, listing, open, values};

#[test]
fn plain_and_gzipped_files_read_alike() {
    let file = idx(0x0b, &[2, 1], &[1, 2, 0xff, 0xfe]);
    for archive in
        [open(&file), open(&gzip(&file)), open(&[gzip(&file[..5]), gzip(&file[5..])].concat())]
    {
        assert_eq!(listing(&archive), ["tensor i16 [2, 1]"]);
        assert_eq!(values(&archive, "tensor"), [258., -2.]);
    }
}

#[test]
fn damage_is_named() {
    let lying = idx(8, &[60_000, 28, 28], &[0; 10]);
    assert_refused(&lying, "u8 [60000, 28, 28] needs 47040000 bytes, not 10");
    assert_refused(&gzip(&lying), "needs 47040000 bytes, not 10");
    assert_refused(&lying[..9], "truncated");
    assert_refused(&idx(8, &[u32::MAX; 3], &[]), "too large");
    assert_refused(&gzip(b"some other file"), "not an IDX file");
    // Unpacking stops where the header says that the data ends.
    assert_refused(&gzip(&idx(8, &[1], &vec![0; 1 << 22])), "stray bytes");

    let mut zipped = gzip(&idx(8, &[2000], &[7; 2000]));
    assert_refused(&zipped[..zipped.len() - 3], "truncated or damaged gzip");
    *zipped.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_refused(&zipped, "checksum");
}
