//! WGSL has neither imports nor generics. This gives it both, by name: a shader gets just the
//! items that it mentions, and an item called `exp_T` stands for `exp_f32` and `exp_f64` alike.
//! In any other item, `T` is the type that the kernel works in.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use rushlight_kernel::DType;

use super::dialect::type_name;
use super::{File, series};

/// All that tells one shader from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShaderSource {
    pub entry: &'static str,
    pub(super) files: Vec<File>,
    pub(super) dtype: DType,
    pub(super) text: String,
    /// Whether each binding of the operands' group is written.
    pub writable: Vec<bool>,
}

/// The library is under `None`.
type Items = HashMap<(Option<File>, String), String>;

static ITEMS: LazyLock<Items> = LazyLock::new(|| {
    let sources = [
        (None, include_str!("../library/bits.wgsl")),
        (None, include_str!("../library/integers.wgsl")),
        (None, include_str!("../library/floats.wgsl")),
        (None, include_str!("../library/threads.wgsl")),
        (None, &series::source()),
        (Some(File::Halves), include_str!("../library/halves.wgsl")),
        (Some(File::Map), include_str!("../kernels/map.wgsl")),
        (Some(File::Lines), include_str!("../kernels/lines.wgsl")),
        (Some(File::Sort), include_str!("../kernels/sort.wgsl")),
        (Some(File::Index), include_str!("../kernels/index.wgsl")),
        (Some(File::Matmul), include_str!("../kernels/matmul.wgsl")),
        (Some(File::Windows), include_str!("../kernels/windows.wgsl")),
        (Some(File::Rows), include_str!("../kernels/rows.wgsl")),
        (Some(File::Attention), include_str!("../kernels/attention.wgsl")),
        (Some(File::Quantized), include_str!("../kernels/quantized.wgsl")),
    ];
    let mut items = Items::new();
    for (file, source) in sources {
        let mut current = "";
        for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
            current = declared(line).unwrap_or(current);
            items.entry((file, current.to_string())).or_default().extend([line, "\n"]);
        }
    }
    items
});

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The name that a line declares at the top level, if it does.
fn declared(line: &str) -> Option<&str> {
    let rest = match line.split_once(' ')? {
        ("fn" | "const" | "alias" | "struct", rest) => rest,
        (first, _) if first.starts_with("var<") || first.starts_with("@group") => {
            line.split_once("> ")?.1
        }
        _ => return None,
    };
    rest.split(|c| !in_name(c)).next()
}

/// Puts the type called `name` in place of `T`.
fn instantiate(text: &str, name: &str) -> String {
    let mut result = String::with_capacity(text.len() + 64);
    for piece in text.split_inclusive(|c| !in_name(c)) {
        let (word, after) = piece.split_at(piece.trim_end_matches(|c| !in_name(c)).len());
        match word.strip_suffix('T').filter(|stem| stem.is_empty() || stem.ends_with('_')) {
            Some(stem) => result.extend([stem, name, after]),
            None => result.push_str(piece),
        }
    }
    result
}

impl ShaderSource {
    /// A shader that has its own entry point and parameters, and no operands.
    pub fn without_operands(entry: &'static str, text: &str) -> Self {
        Self {
            entry,
            files: Vec::new(),
            dtype: DType::F32,
            text: text.into(),
            writable: Vec::new(),
        }
    }

    fn find(&self, name: &str) -> Option<String> {
        let mut places = self.files.iter().copied().map(Some).chain([None]);
        if let Some(item) = places.find_map(|file| ITEMS.get(&(file, name.to_string()))) {
            return Some(instantiate(item, type_name(self.dtype)));
        }
        let (stem, suffix) = name.rsplit_once('_')?;
        let generic = ITEMS.get(&(None, format!("{stem}_T")))?;
        ["bool", "int64", "f32", "f64"].contains(&suffix).then(|| instantiate(generic, suffix))
    }

    /// The whole shader, and the names in it.
    pub fn link(&self) -> (String, HashSet<String>) {
        let mut text = instantiate(&self.text, type_name(self.dtype));
        let mut names: HashSet<_> = text.lines().filter_map(declared).map(String::from).collect();
        let mut scanned = 0;
        while scanned < text.len() {
            let words = text[scanned..].split(|c| !in_name(c));
            let fresh = words.filter(|word| !word.is_empty() && names.insert(word.to_string()));
            let found: String = fresh.filter_map(|name| self.find(name)).collect();
            scanned = text.len();
            text += &found;
        }
        for (name, extension) in [("f16", "f16"), ("u16", "wgpu_int16"), ("f64", "wgpu_f64")] {
            if names.contains(name) {
                text.insert_str(0, &format!("enable {extension};\n"));
            }
        }
        (text, names)
    }
}
