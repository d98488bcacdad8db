//! cuDNN's descriptors, as values that keep alive the others that they name.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use rushlight_kernel::Result;

use crate::api::cudnn::*;
use crate::api::{Owned, written};

pub type Name = cudnnBackendAttributeName_t;
pub type Kind = cudnnBackendDescriptorType_t;

/// The value of an attribute.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Flag(bool),
    Float(f32),
    Integer(i64),
    Integers(&'a [i64]),
    Pointers(&'a [u64]),
    /// A constant of one of the library's enums.
    Constant(cudnnBackendAttributeType_t, u32),
    Handle(cudnnHandle_t),
    One(&'a Descriptor),
    Several(&'a [Descriptor]),
    #[cfg(test)]
    Text(&'a std::ffi::CStr),
}

#[derive(Clone)]
pub struct Descriptor(Arc<Inner>);

struct Inner {
    api: &'static Cudnn,
    /// It is dropped before its parts.
    raw: Owned<c_void>,
    _parts: Vec<Descriptor>,
}

impl Descriptor {
    /// A finished descriptor with these attributes.
    pub fn new(api: &'static Cudnn, kind: Kind, attributes: &[(Name, Value)]) -> Result<Self> {
        let mut parts = Vec::new();
        for (_, value) in attributes {
            match *value {
                Value::One(part) => parts.push(part.clone()),
                Value::Several(several) => parts.extend_from_slice(several),
                _ => {}
            }
        }
        let descriptor = Self::blank(api, kind, parts)?;
        for (name, value) in attributes.iter() {
            descriptor.set(*name, value)?;
        }
        // SAFETY: the descriptor is alive.
        unsafe { api.cudnnBackendFinalize(descriptor.raw()) }?;
        Ok(descriptor)
    }

    fn blank(api: &'static Cudnn, kind: Kind, parts: Vec<Self>) -> Result<Self> {
        // SAFETY: this only writes the handle.
        let raw = unsafe { written(|to| api.cudnnBackendCreateDescriptor(kind, to)) }?;
        // SAFETY: it is not used once it is dropped.
        let raw = Owned::new(raw, move |raw| unsafe { api.cudnnBackendDestroyDescriptor(raw) });
        Ok(Self(Arc::new(Inner { api, raw, _parts: parts })))
    }

    pub fn raw(&self) -> cudnnBackendDescriptor_t {
        self.0.raw.raw()
    }

    fn set(&self, name: Name, value: &Value) -> Result<()> {
        let handles: Vec<_>;
        let (kind, count, elements): (_, _, *const c_void) = match value {
            Value::Flag(flag) => (CUDNN_TYPE_BOOLEAN, 1, from_ref(flag).cast()),
            Value::Float(number) => (CUDNN_TYPE_FLOAT, 1, from_ref(number).cast()),
            Value::Integer(number) => (CUDNN_TYPE_INT64, 1, from_ref(number).cast()),
            Value::Integers(list) => (CUDNN_TYPE_INT64, list.len(), list.as_ptr().cast()),
            Value::Pointers(list) => (CUDNN_TYPE_VOID_PTR, list.len(), list.as_ptr().cast()),
            Value::Constant(kind, constant) => (*kind, 1, from_ref(constant).cast()),
            Value::Handle(handle) => (CUDNN_TYPE_HANDLE, 1, from_ref(handle).cast()),
            Value::One(part) => return self.set(name, &Value::Several(std::slice::from_ref(part))),
            Value::Several(parts) => {
                handles = parts.iter().map(Self::raw).collect();
                (CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.len(), handles.as_ptr().cast())
            }
            #[cfg(test)]
            Value::Text(text) => (CUDNN_TYPE_CHAR, text.count_bytes() + 1, text.as_ptr().cast()),
        };
        let api = self.0.api;
        let count = count as i64;
        // SAFETY: there are as many elements as the library is told, of the type that it is told.
        Ok(unsafe { api.cudnnBackendSetAttribute(self.raw(), name, kind, count, elements) }?)
    }

    /// Fills the start of `buffer`, and returns how many elements the attribute has.
    ///
    /// # Safety
    /// `T` is the type that `kind` names.
    unsafe fn get<T>(
        &self,
        name: Name,
        kind: cudnnBackendAttributeType_t,
        buffer: &mut [T],
    ) -> Result<usize> {
        let to = if buffer.is_empty() { null_mut() } else { buffer.as_mut_ptr().cast() };
        let api = self.0.api;
        let raw = self.raw();
        let capacity = buffer.len() as i64;
        // SAFETY: the caller's promise, and the library is told how much room there is.
        let count =
            written(|n| unsafe { api.cudnnBackendGetAttribute(raw, name, kind, capacity, n, to) });
        Ok(count? as usize)
    }

    pub fn integer(&self, name: Name) -> Result<i64> {
        let mut number = [0i64];
        // SAFETY: the types agree.
        unsafe { self.get(name, CUDNN_TYPE_INT64, &mut number) }?;
        Ok(number[0])
    }

    /// An attribute that is a short list of constants.
    ///
    /// # Safety
    /// `kind` names one of the library's enums.
    pub unsafe fn constants(
        &self,
        name: Name,
        kind: cudnnBackendAttributeType_t,
    ) -> Result<Vec<u32>> {
        let mut buffer = [0u32; 64];
        // SAFETY: an enum has 32 bits.
        let count = unsafe { self.get(name, kind, &mut buffer) }?;
        Ok(buffer.into_iter().take(count).collect())
    }

    /// At most this many descriptors are in an attribute.
    pub fn count(&self, name: Name) -> Result<usize> {
        // SAFETY: the types agree.
        unsafe {
            self.get::<cudnnBackendDescriptor_t>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut [])
        }
    }

    /// The first `most` descriptors in an attribute, which are of this `kind`.
    pub fn descriptors(&self, name: Name, kind: Kind, most: usize) -> Result<Vec<Self>> {
        let blank = |_| Self::blank(self.0.api, kind, vec![self.clone()]);
        let mut found = (0..most).map(blank).collect::<Result<Vec<_>>>()?;
        let mut handles: Vec<_> = found.iter().map(Self::raw).collect();
        // SAFETY: the types agree. The library fills the descriptors that it is given.
        found.truncate(unsafe { self.get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut handles) }?);
        Ok(found)
    }
}
