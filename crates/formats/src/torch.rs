//! What `torch.save` writes: a pickle in which each tensor is a call that names a storage, and
//! the storages beside it. Since PyTorch 1.6 they share a zip; before, they followed each other.
//!
//! Containers flatten to dotted names. What is not a tensor becomes metadata.

use std::collections::HashMap;

use rushlight_kernel::Layout;

use crate::cursor::Cursor;
use crate::entry::{MAX_RANK, StoredBytes, checked_shape};
use crate::error::{quoted, refuse};
use crate::pickle::{self, Id, Object, Pickle};
use crate::region::Region;
use crate::zipped::Member;
use crate::{Archive, Element, Entry, Error, Format, Result, Value};

/// The deepest nesting of containers.
const MAX_DEPTH: usize = 64;
/// The most bytes in a zipped pickle, which holds no tensor data.
const MAX_PICKLE: u64 = 1 << 28;
const LEGACY_MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;

const SAVE_STATE_DICT: &str = "which only Python can rebuild; save its weights with \
                               `torch.save(model.state_dict(), path)`";

/// The element types under their names as a dtype and as a class of storage.
const TYPES: [(&str, &str, &str); 20] = [
    ("f32", "float32", "FloatStorage"),
    ("f64", "float64", "DoubleStorage"),
    ("f16", "float16", "HalfStorage"),
    ("bf16", "bfloat16", "BFloat16Storage"),
    ("i64", "int64", "LongStorage"),
    ("i32", "int32", "IntStorage"),
    ("i16", "int16", "ShortStorage"),
    ("i8", "int8", "CharStorage"),
    ("u8", "uint8", "ByteStorage"),
    ("bool", "bool", "BoolStorage"),
    ("complex64", "complex64", "ComplexFloatStorage"),
    ("complex128", "complex128", "ComplexDoubleStorage"),
    ("u16", "uint16", "-"),
    ("u32", "uint32", "-"),
    ("u64", "uint64", "-"),
    ("f8_e4m3", "float8_e4m3fn", "-"),
    ("f8_e5m2", "float8_e5m2", "-"),
    ("f8_e4m3fnuz", "float8_e4m3fnuz", "-"),
    ("f8_e5m2fnuz", "float8_e5m2fnuz", "-"),
    ("f8_e8m0", "float8_e8m0fnu", "-"),
];

pub(crate) fn parse_zip(members: &[Member], folder: &str, unnamed: &str) -> Result<Archive> {
    let inside =
        members.iter().filter_map(|member| Some((member.name.strip_prefix(folder)?, member)));
    let inside: HashMap<&str, &Member> = inside.collect();
    if inside.contains_key("constants.pkl") {
        refuse!("this is a TorchScript program, {SAVE_STATE_DICT}");
    }
    let big_endian =
        inside.get("byteorder").map(|member| member.head(3)).transpose()? == Some(b"big".into());
    let storages = inside.iter().filter_map(|(name, &member)| {
        let zipped = || StoredBytes::Zipped { member: member.clone(), skip: 0 };
        Some((
            name.strip_prefix("data/")?,
            member.in_place.clone().map_or_else(zipped, StoredBytes::Plain),
        ))
    });
    let data = inside["data.pkl"];
    if data.len > MAX_PICKLE {
        refuse!("the pickle's size is given as {} bytes, and the limit is {MAX_PICKLE}", data.len);
    }
    // PyTorch can leave checksums out, so one is not asked of a member that lies in place.
    let data = data.in_place.clone().map_or_else(|| data.read(), Ok)?;
    let pickle = pickle::read(&mut Cursor::new(&data))?;
    flatten(&pickle, data.len(), storages.collect(), big_endian, unnamed)
}

/// Five pickles (a magic number, a version, the system, the object, and the keys of its
/// storages), then each storage after its count of elements, always little-endian.
pub(crate) fn parse_legacy(bytes: &Region, unnamed: &str) -> Result<Archive> {
    let mut cursor = Cursor::new(bytes);
    let magic = pickle::read(&mut cursor)?;
    if !matches!(magic.objects[magic.root], Object::Plain(Value::Int(LEGACY_MAGIC))) {
        refuse!(
            "this is a plain Python pickle, and only those written by `torch.save` can be read"
        );
    }
    let mut next = || pickle::read(&mut cursor);
    let _version = next()?;
    let _system = next()?;
    let pickle = next()?;
    let keys = next()?;
    let pickle_len = cursor.position;

    let mut sizes = HashMap::new();
    for id in 0..pickle.objects.len() {
        if let Ok((key, class)) = pickle.storage(id) {
            let size = match class {
                "ComplexFloatStorage" => 8,
                "ComplexDoubleStorage" => 16,
                "UntypedStorage" => 1,
                _ => element(class).block().1,
            };
            sizes.insert(key, size as u64);
        }
    }
    let mut storages = HashMap::new();
    for &key in keys.sequence(keys.root)? {
        let key = keys.text(key)?;
        let Some(&size @ 1..) = sizes.get(key) else {
            refuse!("the storage {} has no known element type", quoted(key));
        };
        let len = cursor.unsigned(8)?.saturating_mul(size);
        storages.insert(key, StoredBytes::Plain(bytes.part(cursor.position as u64, len)?));
        cursor.position += len as usize;
    }
    flatten(&pickle, pickle_len, storages, false, unnamed)
}

fn element(name: &str) -> Element {
    let known = TYPES.iter().find(|(_, dtype, storage)| [*dtype, *storage].contains(&name));
    Element::named(known.map_or(name, |(ours, ..)| ours))
}

fn flatten(
    pickle: &Pickle,
    pickle_len: usize,
    storages: HashMap<&str, StoredBytes>,
    big_endian: bool,
    unnamed: &str,
) -> Result<Archive> {
    let budget = pickle_len.saturating_mul(64).clamp(1 << 20, 1 << 30);
    let archive = Archive::new(Format::Torch);
    let mut walk = Walk { pickle, storages, big_endian, unnamed, budget, archive };
    walk.visit(pickle.root, "", 0)?;
    if let (Object::Call { function, .. }, []) =
        (&pickle.objects[pickle.root], walk.archive.entries())
    {
        let class = quoted(pickle.global(*function).unwrap_or("object"));
        refuse!("the file holds no tensors, only a call of {class}, which is never run");
    }
    Ok(walk.archive)
}

struct Walk<'a> {
    pickle: &'a Pickle,
    storages: HashMap<&'a str, StoredBytes>,
    big_endian: bool,
    unnamed: &'a str,
    /// Bytes of work left. Containers that share their contents could otherwise unfold without end.
    budget: usize,
    archive: Archive,
}

impl Walk<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(bytes.saturating_add(32));
        self.budget =
            left.ok_or_else(|| Error::new("its containers repeat each other past the limit"))?;
        Ok(())
    }

    fn visit(&mut self, id: Id, path: &str, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            refuse!("containers nest deeper than the limit of {MAX_DEPTH}, or hold themselves");
        }
        self.spend(path.len())?;
        let pickle = self.pickle;
        let name = if depth == 0 { self.unnamed } else { path };
        let child = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
        let value = match &pickle.objects[id] {
            Object::None => return Ok(()),
            Object::Plain(value) => self.copy(value)?,
            Object::Opaque(kind) => Value::Text(format!("<{kind}>")),
            Object::Persistent(_) => Value::Text("<storage>".into()),
            Object::Global(global) => self.copy(&Value::Text(global.clone()))?,
            Object::Sequence(items) => match items.iter().map(|&id| pickle.plain(id)).collect() {
                Some::<Vec<_>>(values) => {
                    Value::List(values.iter().map(|value| self.copy(value)).collect::<Result<_>>()?)
                }
                None => {
                    let mut items = items.iter().enumerate();
                    return items.try_for_each(|(i, &id)| {
                        self.visit(id, &child(&i.to_string()), depth + 1)
                    });
                }
            },
            Object::Dict(items) => {
                for (position, &[key, value]) in items.as_chunks().0.iter().enumerate() {
                    let key = pickle.plain(key).map_or(format!("<{position}>"), Value::to_string);
                    self.visit(value, &child(&key), depth + 1)?;
                }
                return Ok(());
            }
            &Object::Call { function, arguments, state } => {
                let function = pickle.global(function).unwrap_or("object");
                if function.starts_with("torch.") && function.contains("._rebuild") {
                    let storages = &self.storages;
                    let big_endian = self.big_endian;
                    return self.archive.add(name, |name| {
                        pickle.tensor(name, function, arguments, storages, big_endian)
                    });
                }
                match state.map(|state| (state, &pickle.objects[state])) {
                    Some((_, Object::Dict(fields))) if pickle.has_key(fields, "_parameters") => {
                        refuse!("the file holds a whole pickled module, {SAVE_STATE_DICT}")
                    }
                    Some((state, Object::Dict(_))) => return self.visit(state, path, depth + 1),
                    _ if function == "torch.Size" => {
                        let sizes = pickle.sequence(arguments)?.first().ok_or_else(malformed)?;
                        return self.visit(*sizes, path, depth + 1);
                    }
                    _ => self.copy(&Value::Text(format!("<{function}>")))?,
                }
            }
        };
        self.archive.metadata.insert(name.into(), value);
        Ok(())
    }

    fn copy(&mut self, value: &Value) -> Result<Value> {
        self.spend(if let Value::Text(text) = value { text.len() } else { 0 })?;
        Ok(value.clone())
    }
}

fn malformed() -> Error {
    Error::new("damaged pickle: a call's arguments are not as PyTorch writes them")
}

impl Pickle {
    fn tensor(
        &self,
        name: String,
        function: &str,
        arguments: Id,
        storages: &HashMap<&str, StoredBytes>,
        big_endian: bool,
    ) -> Result<Entry> {
        let (function, arguments) = self.unwrap_tensor(function, arguments)?;
        let &[storage, offset, sizes, strides, ref rest @ ..] = arguments else {
            return Err(malformed());
        };
        let (key, class) = self.storage(storage)?;
        // After `requires_grad` and the hooks come version 3's dtype, and then any flags.
        let (kind, flags) = match (function, rest) {
            ("_rebuild_tensor_v3", [_, _, dtype, flags @ ..]) => (self.last_name(*dtype)?, flags),
            ("_rebuild_tensor_v3", _) => return Err(malformed()),
            _ => (class, rest.get(2..).unwrap_or_default()),
        };
        if let Some(Object::Dict(flags)) = flags.first().map(|&id| &self.objects[id])
            && self.has_key(flags, "neg")
        {
            refuse!("it is a lazily negated view; save it after `.resolve_neg()`");
        }
        let shape = checked_shape(&self.sizes(sizes)?)?;
        let strides = self.sizes(strides)?.iter().map(|&stride| stride as isize).collect();
        let layout = Layout { shape, strides, offset: self.size(offset)? as usize };
        if layout.strides.len() != layout.rank() {
            return Err(malformed());
        }
        let Some(source) = storages.get(key) else {
            refuse!("its storage {} is missing from the file", quoted(key));
        };
        Entry::new(name, element(kind), layout, source.clone(), big_endian)
    }

    /// Looks through parameters and subclasses to the call that makes a dense tensor.
    fn unwrap_tensor<'a>(
        &'a self,
        mut function: &'a str,
        mut id: Id,
    ) -> Result<(&'a str, &'a [Id])> {
        for _ in 0..MAX_DEPTH {
            let name = function.rsplit('.').next().unwrap_or("");
            let arguments = self.sequence(id)?;
            let inner = match (name, arguments) {
                ("_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _) => {
                    return Ok((name, arguments));
                }
                ("_rebuild_from_type" | "_rebuild_from_type_v2", &[function, _, arguments, ..]) => {
                    (function, arguments)
                }
                ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..]) => {
                    match self.objects[tensor] {
                        Object::Call { function, arguments, .. } => (function, arguments),
                        _ => break,
                    }
                }
                _ => refuse!(
                    Unsupported,
                    "it is made by {}, and only dense tensors can be read",
                    quoted(name)
                ),
            };
            function = self.global(inner.0)?;
            id = inner.1;
        }
        Err(malformed())
    }

    /// The key and class of a storage, from `("storage", class, key, device, size)`.
    fn storage(&self, id: Id) -> Result<(&str, &str)> {
        let Object::Persistent(fields) = self.objects[id] else { return Err(malformed()) };
        match *self.sequence(fields)? {
            [_, _, _, _, _, view] if !matches!(self.objects[view], Object::None) => {
                refuse!("it is a view of a storage, from before PyTorch 0.4; save it again")
            }
            [_, class, key, _, _, ..] => Ok((self.text(key)?, self.last_name(class)?)),
            _ => Err(malformed()),
        }
    }

    /// Looks only at the first keys, where a module's own fields and a tensor's flags are.
    fn has_key(&self, items: &[Id], key: &str) -> bool {
        let is_key = |id| matches!(self.plain(id), Some(Value::Text(text)) if text == key);
        items.iter().step_by(2).take(64).any(|&id| is_key(id))
    }

    fn plain(&self, id: Id) -> Option<&Value> {
        if let Object::Plain(value) = &self.objects[id] { Some(value) } else { None }
    }

    /// A short string, such as a storage's key.
    fn text(&self, id: Id) -> Result<&str> {
        match self.plain(id) {
            Some(Value::Text(text)) if text.len() <= 256 => Ok(text),
            _ => Err(malformed()),
        }
    }

    fn global(&self, id: Id) -> Result<&str> {
        match &self.objects[id] {
            Object::Global(name) if name.len() <= 256 => Ok(name),
            _ => Err(malformed()),
        }
    }

    fn last_name(&self, id: Id) -> Result<&str> {
        Ok(self.global(id)?.rsplit('.').next().unwrap_or(""))
    }

    fn sequence(&self, id: Id) -> Result<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Ok(items) } else { Err(malformed()) }
    }

    fn size(&self, id: Id) -> Result<u64> {
        match self.plain(id) {
            Some(&Value::Int(size)) if (0..=isize::MAX as i128).contains(&size) => Ok(size as u64),
            _ => Err(malformed()),
        }
    }

    fn sizes(&self, id: Id) -> Result<Vec<u64>> {
        self.sequence(id)?.iter().take(MAX_RANK + 1).map(|&id| self.size(id)).collect()
    }
}
