//! TensorBoard's event file: protocol buffers, each framed as a TFRecord. The numbers of the
//! fields are those of its `event.proto`, `summary.proto` and `histogram.proto`.

use alloc::string::String;
use alloc::vec::Vec;

use crc::{CRC_32_ISCSI, Crc};
use prost::Message;

#[derive(Message)]
pub(super) struct Event {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(int64, tag = "2")]
    pub step: i64,
    #[prost(string, optional, tag = "3")]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub(super) struct SessionLog {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

impl SessionLog {
    /// Readers forget what was logged before it at its step and later.
    pub const START: Self = Self { status: 1 };
}

#[derive(Message)]
pub(super) struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub value: Vec<Value>,
}

#[derive(Message)]
pub(super) struct Value {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(float, optional, tag = "2")]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = "4")]
    pub image: Option<Image>,
    #[prost(message, optional, tag = "5")]
    pub histo: Option<Histogram>,
}

#[derive(Message)]
pub(super) struct Image {
    #[prost(uint32, tag = "1")]
    pub height: u32,
    #[prost(uint32, tag = "2")]
    pub width: u32,
    /// The number of channels.
    #[prost(uint32, tag = "3")]
    pub colorspace: u32,
    #[prost(bytes = "vec", tag = "4")]
    pub encoded_image_string: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Histogram {
    #[prost(double, tag = "1")]
    pub min: f64,
    #[prost(double, tag = "2")]
    pub max: f64,
    #[prost(double, tag = "3")]
    pub num: f64,
    #[prost(double, tag = "4")]
    pub sum: f64,
    #[prost(double, tag = "5")]
    pub sum_squares: f64,
    /// Where each bucket ends.
    #[prost(double, repeated, tag = "6")]
    pub bucket_limit: Vec<f64>,
    #[prost(double, repeated, tag = "7")]
    pub bucket: Vec<f64>,
}

impl Event {
    /// Its length and then its bytes, each followed by a checksum.
    pub fn to_record(&self) -> Vec<u8> {
        let bytes = self.encode_to_vec();
        let len = (bytes.len() as u64).to_le_bytes();
        [&len[..], &masked_crc(&len), &bytes, &masked_crc(&bytes)].concat()
    }
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    static CASTAGNOLI: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    const MASK_DELTA: u32 = 0xa282_ead8;
    CASTAGNOLI.checksum(bytes).rotate_right(15).wrapping_add(MASK_DELTA).to_le_bytes()
}
