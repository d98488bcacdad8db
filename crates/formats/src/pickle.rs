//! Reads a pickle as data. Where Python would import a name or call it, this only notes that the
//! pickle asked for it, so nothing in a file can run.
//!
//! Objects refer to each other by position in one list, so neither building nor dropping them
//! recurses, however they nest or loop.

use std::collections::HashMap;

use crate::cursor::Cursor;
use crate::error::refuse;
use crate::{Error, Result, Value};

/// The most instructions in a pickle. A tensor takes about 30.
const MAX_INSTRUCTIONS: usize = 1 << 23;

/// A position among a pickle's objects.
pub(crate) type Id = usize;

pub(crate) enum Object {
    None,
    Plain(Value),
    /// Raw bytes, or an integer wider than 128 bits.
    Opaque(&'static str),
    /// A list, tuple or set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A class or function, as `module.name`.
    Global(String),
    /// What calling `function` would have made, and the state that would then have been set.
    Call {
        function: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// A reference to data outside the pickle.
    Persistent(Id),
}

pub(crate) struct Pickle {
    pub objects: Vec<Object>,
    pub root: Id,
}

#[derive(Default)]
struct Machine {
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

/// Reads one pickle of protocol 2 to 5, and leaves the cursor after it.
pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Pickle> {
    let mut machine = Machine::default();
    for _ in 0..MAX_INSTRUCTIONS {
        match cursor.take(1)?[0] {
            b'.' => return Ok(Pickle { root: machine.pop()?, objects: machine.objects }),
            opcode => machine.step(opcode, cursor)?,
        }
    }
    refuse!("the pickle is longer than the limit of {MAX_INSTRUCTIONS} instructions")
}

fn damaged(what: &str) -> Error {
    Error::new(format!("damaged pickle: {what}"))
}

fn text(bytes: &[u8]) -> Object {
    Object::Plain(Value::Text(String::from_utf8_lossy(bytes).into()))
}

fn integer(value: impl Into<i128>) -> Object {
    Object::Plain(Value::Int(value.into()))
}

fn long_integer(bytes: &[u8]) -> Object {
    let mut wide = [if bytes.last() > Some(&127) { 0xff } else { 0 }; 16];
    let Some(low) = wide.get_mut(..bytes.len()) else { return Object::Opaque("int") };
    low.copy_from_slice(bytes);
    integer(i128::from_le_bytes(wide))
}

/// Bytes that follow their own count, which takes `width` bytes.
fn counted<'a>(cursor: &'a mut Cursor<'_>, width: u64) -> Result<&'a [u8]> {
    let len = cursor.unsigned(width)?;
    cursor.take(len)
}

fn line(cursor: &mut Cursor<'_>) -> Result<String> {
    let mut text = Vec::new();
    loop {
        match cursor.take(1)?[0] {
            b'\n' => return Ok(String::from_utf8_lossy(&text).into()),
            byte => text.push(byte),
        }
    }
}

impl Machine {
    /// Comments give the opcodes' names in Python's `pickletools`.
    fn step(&mut self, opcode: u8, cursor: &mut Cursor<'_>) -> Result<()> {
        match opcode {
            0x80 => drop(cursor.take(1)?),             // PROTO
            0x95 => drop(cursor.take(8)?),             // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' => drop(self.pop()?),                 // POP
            b'1' => drop(self.pop_marked()?),          // POP_MARK
            b'2' => self.stack.push(self.top()?),      // DUP

            b'q' => self.remember(cursor.unsigned(1)?)?, // BINPUT
            b'r' => self.remember(cursor.unsigned(4)?)?, // LONG_BINPUT
            0x94 => self.remember(self.memo.len() as u64)?, // MEMOIZE
            b'h' => self.recall(cursor.unsigned(1)?)?,   // BINGET
            b'j' => self.recall(cursor.unsigned(4)?)?,   // LONG_BINGET

            // APPEND, APPENDS, ADDITEMS, SETITEM and SETITEMS
            b'a' | b'e' | 0x90 | b's' | b'u' => {
                let items = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_marked()?,
                };
                self.extend(items, matches!(opcode, b's' | b'u'))?;
            }
            // BUILD. On a state dict it sets only version numbers.
            b'b' => {
                let new = self.pop()?;
                let target = self.top()?;
                if let Object::Call { state, .. } = &mut self.objects[target] {
                    *state = Some(new);
                }
            }
            _ => {
                let object = self.make(opcode, cursor)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn make(&mut self, opcode: u8, cursor: &mut Cursor<'_>) -> Result<Object> {
        Ok(match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Plain(Value::Bool(opcode == 0x88)), // NEWTRUE, NEWFALSE
            b'K' => integer(cursor.unsigned(1)?),                      // BININT1
            b'M' => integer(cursor.unsigned(2)?),                      // BININT2
            b'J' => integer(cursor.signed(4)?),                        // BININT
            0x8a => long_integer(counted(cursor, 1)?),                 // LONG1
            0x8b => long_integer(counted(cursor, 4)?),                 // LONG4
            b'G' => Object::Plain(Value::Float(f64::from_bits(cursor.unsigned(8)?.swap_bytes()))),
            b'U' | 0x8c => text(counted(cursor, 1)?), // SHORT_BINSTRING, SHORT_BINUNICODE
            b'T' | b'X' => text(counted(cursor, 4)?), // BINSTRING, BINUNICODE
            0x8d => text(counted(cursor, 8)?),        // BINUNICODE8
            b'C' => counted(cursor, 1).map(|_| Object::Opaque("bytes"))?,
            b'B' => counted(cursor, 4).map(|_| Object::Opaque("bytes"))?,
            0x8e | 0x96 => counted(cursor, 8).map(|_| Object::Opaque("bytes"))?,

            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_TUPLE, _LIST, _SET
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_marked()?), // TUPLE, LIST, FROZENSET
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?), // TUPLEn
            b'}' => Object::Dict(Vec::new()),                   // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?),            // BINPERSID

            b'c' => Object::Global(format!("{}.{}", line(cursor)?, line(cursor)?)), // GLOBAL
            // STACK_GLOBAL. Its strings can be used over and over, so it copies only their starts.
            0x93 => {
                let name = self.pop()?;
                let module = self.pop()?;
                let (Object::Plain(Value::Text(module)), Object::Plain(Value::Text(name))) =
                    (&self.objects[module], &self.objects[name])
                else {
                    return Err(damaged("a global's name is not text"));
                };
                Object::Global(format!("{module:.100}.{name:.100}"))
            }
            // REDUCE, NEWOBJ, and NEWOBJ_EX, whose keyword arguments are dropped
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if opcode == 0x92 { 3 } else { 2 })?;
                self.call(parts[0], parts[1])?
            }
            other => refuse!(
                "damaged pickle, or one of protocol 0 or 1: unknown opcode {other:#04x} at byte {}",
                cursor.position - 1
            ),
        })
    }

    fn call(&mut self, function: Id, arguments: Id) -> Result<Object> {
        let (Object::Global(name), Object::Sequence(given)) =
            (&self.objects[function], &self.objects[arguments])
        else {
            return Ok(Object::Call { function, arguments, state: None });
        };
        Ok(match (name.as_str(), &given[..]) {
            ("collections.OrderedDict", []) => Object::Dict(Vec::new()),
            // Python 2 passes the items as a list of pairs, which serves this one call only.
            ("collections.OrderedDict", &[pairs]) => {
                let Object::Sequence(pairs) =
                    std::mem::replace(&mut self.objects[pairs], Object::None)
                else {
                    return Err(damaged("an OrderedDict is not made from a list"));
                };
                let pairs = pairs.iter().map(|&pair| match &self.objects[pair] {
                    Object::Sequence(pair) if pair.len() == 2 => Ok([pair[0], pair[1]]),
                    _ => Err(damaged("an OrderedDict is not made from pairs")),
                });
                Object::Dict(pairs.collect::<Result<Vec<_>>>()?.concat())
            }
            _ => Object::Call { function, arguments, state: None },
        })
    }

    /// Adds to the container on top of the stack. An object of any class that is given items is
    /// from then on just a dictionary or a list.
    fn extend(&mut self, items: Vec<Id>, keyed: bool) -> Result<()> {
        let target = self.top()?;
        match (&mut self.objects[target], keyed) {
            (_, true) if items.len() % 2 == 1 => return Err(damaged("a key has no value")),
            (Object::Dict(held), true) | (Object::Sequence(held), false) => held.extend(items),
            (object @ Object::Call { .. }, true) => *object = Object::Dict(items),
            (object @ Object::Call { .. }, false) => *object = Object::Sequence(items),
            _ => return Err(damaged("items are added to something that cannot hold them")),
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: u64) -> Result<()> {
        self.stack.push(*self.memo.get(&key).ok_or_else(|| damaged("an unknown memo is read"))?);
        Ok(())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(|| damaged("its stack is empty"))
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count);
        Ok(self.stack.split_off(start.ok_or_else(|| damaged("its stack is empty"))?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or_else(|| damaged("a mark is missing"))?))
    }
}
