//! Models that span several files: Hugging Face's folders and indexes, and split GGUF.
//!
//! Siblings are found from the path as given. In a hub cache it is a link to a nameless blob.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::path::{Component, Path};

use crate::archive::SNIFFED;
use crate::error::{quoted, refuse};
use crate::region::Region;
use crate::safetensors::read_json;
use crate::{Archive, Format, Result, Value};

/// What a model's folder may call its weights, best first.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

pub(crate) fn open(path: &Path) -> Result<Archive> {
    if path.is_dir() {
        return match WEIGHTS.iter().map(|name| path.join(name)).find(|file| file.is_file()) {
            Some(file) => Archive::open(file),
            None => refuse!("the folder holds none of {}", WEIGHTS.join(", ")),
        };
    }
    let bytes = Region::open(path)?;
    let head = bytes.head(SNIFFED)?;
    // A safetensors header's length can start with a brace too, but it ends in zeros.
    if head.trim_ascii_start().starts_with(b"{") && !head.iter().take(8).any(|&byte| byte == 0) {
        return open_index(path, &bytes);
    }
    let archive = Archive::of_file(path, &bytes)?;
    match (archive.format(), archive.metadata.get("split.count")) {
        (Format::Gguf, Some(&Value::Int(count @ 2..))) => open_split(path, count),
        _ => Ok(archive),
    }
}

fn open_sibling(path: &Path, name: &str) -> Result<Archive> {
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        refuse!("the shard {} lies outside the model's folder", quoted(name));
    }
    let path = path.with_file_name(name);
    Archive::of_file(&path, &Region::open(&path)?)
}

fn open_index(path: &Path, bytes: &Region) -> Result<Archive> {
    let index = read_json(bytes)?;
    let Some(map) = index.get("weight_map").and_then(|map| map.as_object()) else {
        refuse!("this JSON file has no `weight_map`, so it is not an index of shards");
    };
    let mut shards = BTreeMap::new();
    let mut whole = None;
    for (name, file) in map.iter().collect::<BTreeMap<_, _>>() {
        let Some(file) = file.as_str() else {
            refuse!("the `weight_map` gives no file name for {}", quoted(name));
        };
        let shard = match shards.entry(file) {
            Occupied(opened) => opened.into_mut(),
            Vacant(slot) => slot.insert(open_sibling(path, file)?),
        };
        let whole = whole.get_or_insert_with(|| Archive::new(shard.format()));
        whole.metadata.extend(std::mem::take(&mut shard.metadata));
        whole.add(name, |_| match shard.get(name) {
            Some(entry) => Ok(entry.clone()),
            None => refuse!("the index puts it in {}, which does not hold it", quoted(file)),
        })?;
    }
    Ok(whole.unwrap_or_else(|| Archive::new(Format::Safetensors)))
}

fn open_split(path: &Path, count: i128) -> Result<Archive> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = format!("-of-{count:05}.gguf");
    let Some((stem, _)) = name.strip_suffix(&ending).and_then(|rest| rest.rsplit_once('-')) else {
        refuse!("this is one of {count} parts, whose names must end as in -00001{ending}");
    };
    let mut whole = Archive::new(Format::Gguf);
    for number in 1..=count {
        let part = open_sibling(path, &format!("{stem}-{number:05}{ending}"))?;
        for entry in part.entries() {
            whole.add(entry.name(), |_| Ok(entry.clone()))?;
        }
        whole.metadata.extend(part.metadata.into_iter().filter(|(key, _)| key != "split.no"));
    }
    Ok(whole)
}
