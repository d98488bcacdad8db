//! Builds files byte by byte from the formats' descriptions, with none of the code under test.

use std::io::{Cursor, Write};

use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

/// The little-endian `f32`s `0, 1, .. count - 1`.
pub fn ramp(count: u16) -> Vec<u8> {
    (0..count).flat_map(|i| f32::from(i).to_le_bytes()).collect()
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn idx(kind: u8, shape: &[u32], data: &[u8]) -> Vec<u8> {
    let sizes: Vec<_> = shape.iter().flat_map(|size| size.to_be_bytes()).collect();
    [&[0, 0, kind, shape.len() as u8], &sizes[..], data].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn npy(code: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'shape': {shape}, 'fortran_order': {fortran}, 'descr': {code}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

pub fn zip(members: &[(&str, &[u8])], deflate: bool) -> Vec<u8> {
    let method = if deflate { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub struct Gguf {
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Gguf {
    pub fn new(tensors: u64, keys: u64, big_endian: bool) -> Self {
        Self { bytes: b"GGUF".into(), big_endian }.int(3, 4).int(tensors, 8).int(keys, 8)
    }

    pub fn int(mut self, value: u64, size: usize) -> Self {
        let start = self.bytes.len();
        self.bytes.extend(&value.to_le_bytes()[..size]);
        if self.big_endian {
            self.bytes[start..].reverse();
        }
        self
    }

    pub fn text(self, text: &str) -> Self {
        self.int(text.len() as u64, 8).data(1, text.as_bytes())
    }

    pub fn key(self, name: &str, kind: u64) -> Self {
        self.text(name).int(kind, 4)
    }

    pub fn tensor(self, name: &str, sizes: &[u64], kind: u64, offset: u64) -> Self {
        let start = self.text(name).int(sizes.len() as u64, 4);
        sizes.iter().fold(start, |file, &size| file.int(size, 8)).int(kind, 4).int(offset, 8)
    }

    pub fn data(mut self, alignment: usize, data: &[u8]) -> Self {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0xee);
        self.bytes.extend(data);
        self
    }
}

/// Fragments of a pickle, each of which leaves one object on the stack.
pub mod pickle {
    pub fn text(text: &str) -> Vec<u8> {
        [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
    }

    pub fn int(value: i64) -> Vec<u8> {
        [&b"\x8a\x08"[..], &value.to_le_bytes()].concat()
    }

    pub fn tuple(items: &[Vec<u8>]) -> Vec<u8> {
        [b"(", &items.concat()[..], b"t"].concat()
    }

    pub fn dict(items: &[(&str, Vec<u8>)]) -> Vec<u8> {
        let items: Vec<_> = items.iter().flat_map(|(k, v)| [text(k), v.clone()].concat()).collect();
        [&call("collections\nOrderedDict", &[])[..], b"(", &items, b"u"].concat()
    }

    pub fn call(function: &str, arguments: &[Vec<u8>]) -> Vec<u8> {
        [b"c", function.as_bytes(), b"\n", &tuple(arguments), b"R"].concat()
    }

    /// A view of the `f32` storage `"0"`.
    pub fn tensor(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
        let ints = |values: &[i64]| tuple(&values.iter().map(|&x| int(x)).collect::<Vec<_>>());
        let class = b"ctorch\nFloatStorage\n".to_vec();
        let mut storage = tuple(&[text("storage"), class, text("0"), text("cuda:0"), int(8)]);
        storage.push(b'Q');
        let arguments = [storage, int(offset), ints(shape), ints(strides), vec![0x89], dict(&[])];
        call("torch._utils\n_rebuild_tensor_v2", &arguments)
    }

    pub fn whole(object: &[u8]) -> Vec<u8> {
        [b"\x80\x02", object, b"."].concat()
    }
}

/// A zipped PyTorch file whose one storage is `ramp(8)`.
pub fn torch(object: &[u8], deflate: bool) -> Vec<u8> {
    zip(&[("any name/data.pkl", &pickle::whole(object)), ("any name/data/0", &ramp(8))], deflate)
}

/// The same, as PyTorch wrote it before 1.6.
pub fn legacy_torch(object: &[u8]) -> Vec<u8> {
    let magic = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    let keys = pickle::tuple(&[pickle::text("0")]);
    let pickles = [magic, &pickle::int(1001)[..], b"}", object, &keys].map(pickle::whole);
    [&pickles.concat()[..], &8u64.to_le_bytes(), &ramp(8)].concat()
}
