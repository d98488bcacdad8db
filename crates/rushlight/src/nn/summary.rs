//! A module as a table: its layers, and their variables.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::Module;
use super::module::{Item, walk};

struct Row {
    path: String,
    /// A layer's type, or a variable's dtype and shape.
    what: String,
    count: usize,
    status: String,
    shown: bool,
}

/// What is shown each part of a module, with its path.
type Found<'a> = &'a mut dyn FnMut(&str, Item);

pub(super) fn summary(module: &(impl Module + ?Sized)) -> String {
    describe(module.kind(), &|found| walk(module, found))
}

/// It is not generic, or each kind of module would have a copy.
fn describe(kind: &str, walk: &dyn Fn(Found)) -> String {
    let row = |path: &str, what: &str, shown| {
        let path = path.into();
        let what = what.into();
        Row { path, what, count: 0, status: String::new(), shown }
    };
    let mut rows = alloc::vec![row("", kind, true)];
    // The rows of the parts that are being visited, outermost first.
    let mut open = alloc::vec![0];
    let mut first_names = BTreeMap::<usize, String>::new();
    let mut trainable = 0;
    walk(&mut |path, item| {
        let here = open[open.len() - 1];
        match item {
            // Settings are parts too, so only a sequence shows those that hold no state.
            Item::Enter(kind) => {
                open.push(rows.len());
                rows.push(row(path, kind, rows[here].what == "Sequential"));
            }
            Item::Leave => _ = open.pop(),
            Item::Hooks(_) => {}
            Item::Mode(_) => {
                for &outer in &open[..open.len() - 1] {
                    rows[outer].shown = true;
                }
            }
            Item::Variable(variable) => {
                let value = variable.stored();
                let first = first_names.entry(variable.id()).or_insert_with(|| path.into());
                let counted = variable.is_parameter() && first == path;
                let count = if counted { value.numel() } else { 0 };
                trainable += if variable.is_trainable() { count } else { 0 };
                for &i in &open {
                    rows[i].shown = true;
                    rows[i].count += count;
                }
                rows[here].what = format!("{} {:?}", value.dtype(), value.shape());
                rows[here].status = if first != path {
                    format!("tied to {first}")
                } else if variable.is_trainable() {
                    "trainable".into()
                } else if variable.is_parameter() {
                    "frozen".into()
                } else {
                    "buffer".into()
                };
            }
        }
    });
    let total = rows[0].count;
    let [total, trainable, frozen] = [total, trainable, total - trainable].map(grouped);
    rows.retain(|row| row.shown);
    format!("{}{total} parameters: {trainable} trainable, {frozen} frozen", table(&rows))
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let name = if row.path.is_empty() { "(all)" } else { &row.path };
        let count = if row.count > 0 { grouped(row.count) } else { String::new() };
        [name.into(), row.what.clone(), count, row.status.clone()]
    };
    let header = ["Name", "Layer or shape", "Parameters", ""].map(String::from);
    let lines: Vec<[String; 4]> = [header].into_iter().chain(rows.iter().map(cells)).collect();
    let [a, b, c] = [0, 1, 2].map(|i| lines.iter().fold(0, |most, line| line[i].len().max(most)));
    let render = |[name, what, count, status]: &[String; 4]| {
        format!("{name:<a$}  {what:<b$}  {count:>c$}  {status}").trim_end().to_string() + "\n"
    };
    lines.iter().map(render).collect()
}

/// With commas between thousands.
fn grouped(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
