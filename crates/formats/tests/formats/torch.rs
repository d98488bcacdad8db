use crate::build::pickle::{call, dict, int, tensor, text, tuple, whole};
use crate::build::{legacy_torch, torch, zip};
use crate::{assert_refused, listing, metadata, open, values};

/// A checkpoint whose tensors are three views of one storage.
pub fn sample() -> Vec<u8> {
    let stepped = call("torch._utils\n_rebuild_parameter", &[tensor(3, &[2], &[2]), vec![0x88]]);
    dict(&[
        ("model", dict(&[("transposed", tensor(0, &[3, 2], &[1, 3])), ("stepped", stepped)])),
        ("images", tuple(&[tensor(0, &[1, 2, 2, 2], &[8, 1, 4, 2]), b"N".into()])),
        ("epoch", int(-3)),
        ("sizes", tuple(&[int(1), text("two")])),
        ("device", call("torch\ndevice", &[text("cpu")])),
    ])
}

#[test]
fn views_of_a_shared_storage_load_as_their_packed_copies() {
    for file in [torch(&sample(), false), torch(&sample(), true), legacy_torch(&sample())] {
        let archive = open(&file);
        let expected =
            ["model.transposed f32 [3, 2]", "model.stepped f32 [2]", "images.0 f32 [1, 2, 2, 2]"];
        assert_eq!(listing(&archive), expected);
        assert_eq!(values(&archive, "model.transposed"), [0., 3., 1., 4., 2., 5.]);
        assert_eq!(values(&archive, "model.stepped"), [3., 5.]);
        // Channels-last: this is the storage of a tensor whose channels are interleaved.
        assert_eq!(values(&archive, "images.0"), [0., 2., 4., 6., 1., 3., 5., 7.]);
        assert_eq!(metadata(&archive), ["device=<torch.device>", "epoch=-3", "sizes=[1, \"two\"]"]);
    }
}

#[test]
fn a_lone_tensor_in_big_endian_order_loads() {
    let (pickle, data) = (whole(&tensor(0, &[2], &[0])), 1.5f32.to_be_bytes());
    let file = zip(&[("a/data.pkl", &pickle), ("a/byteorder", b"big"), ("a/data/0", &data)], false);
    assert_eq!(values(&open(&file), "tensor"), [1.5, 1.5]);
}

#[test]
fn nothing_in_a_pickle_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made");
    let request = call("os\nmkdir", &[text(path.to_str().unwrap())]);
    assert_refused(&torch(&request, false), "\"os.mkdir\", which is never run");
    assert_eq!(metadata(&open(&torch(&dict(&[("x", request)]), false))), ["x=<os.mkdir>"]);
    assert!(!path.exists());
}

#[test]
fn a_whole_module_is_answered_with_how_to_save_it() {
    let parameters = dict(&[("weight", tensor(0, &[2], &[1]))]);
    let state = dict(&[("training", vec![0x88]), ("_parameters", parameters)]);
    let module = [b"c__main__\nNet\n)\x81", &state[..], b"b"].concat();
    assert_refused(&torch(&module, false), "model.state_dict()");
    assert_refused(&legacy_torch(&dict(&[("model", module)])), "model.state_dict()");
    assert_refused(&zip(&[("a/data.pkl", b""), ("a/constants.pkl", b"")], false), "TorchScript");
    assert_refused(&whole(&dict(&[])), "plain Python pickle");
}

#[test]
fn damage_is_named() {
    let refused = |object: &[u8], cause| assert_refused(&torch(object, false), cause);
    refused(&tensor(0, &[9], &[1]), "needs 36 bytes, not 32");
    refused(&tensor(7, &[2], &[1]), "needs 36 bytes, not 32");
    refused(&tensor(0, &[3, 3], &[i64::MAX, i64::MAX]), "truncated or damaged");
    refused(&tensor(0, &[1 << 20, 1 << 20], &[0, 0]), "stretches 1 stored values");
    refused(&tensor(7, &[2], &[-1]), "not as PyTorch writes them");
    refused(&tensor(0, &[2], &[]), "not as PyTorch writes them");
    refused(&call("torch._utils\n_rebuild_sparse_tensor", &[]), "_rebuild_sparse_tensor");
    refused(b"X\xff\xff\xff\x7f", "truncated");
    let one = || tensor(0, &[], &[]);
    refused(
        &dict(&[("a.b", one()), ("a", dict(&[("b", one())]))]),
        "two tensors are named \"a.b\"",
    );
    assert_refused(&zip(&[("a/data.pkl", &whole(&one()))], false), "storage \"0\" is missing");

    refused(&[&b"N"[..], &[0x85; 100_000]].concat(), "nest deeper than the limit");
    refused(b"]q\x00h\x00a", "hold themselves");
    // Sixty pairs, each of the last one twice, would unfold to 2^60 items.
    refused(&[&b"N"[..], &b"2\x86".repeat(60)].concat(), "repeat each other");
}
