//! The few functions of MIT's GSSAPI library that nyala needs, as `gssapi.h` declares them.
//!
//! `hadoop-native` loads the same library, but keeps its contexts private. The `libgssapi` crate
//! would need Clang and Kerberos's headers for every build.

use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use crate::{Error, Result};

const FILE: &str = "libgssapi_krb5.so.2";
/// The rest of a major status is information.
const ERROR_BITS: u32 = 0xffff_0000;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
pub(crate) const INDEFINITE: u32 = u32::MAX;

/// 1.2.840.113554.1.2.2
pub(crate) const KERBEROS: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
/// A name such as `service/host@REALM`, which is taken as it is written.
const PRINCIPAL_NAME: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

#[repr(C)]
pub(crate) struct Oid(u32, *const u8);

impl Oid {
    const fn new(bytes: &'static [u8]) -> Self {
        Self(bytes.len() as u32, bytes.as_ptr())
    }
}

#[repr(C)]
pub(crate) struct OidSet(pub usize, pub *const Oid);

/// Pairs of a key and a value.
#[repr(C)]
pub(crate) struct Store(pub u32, pub *const [*const c_char; 2]);

#[repr(C)]
pub(crate) struct Buffer<'a>(usize, *const u8, PhantomData<&'a [u8]>);

impl<'a> Buffer<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.len(), bytes.as_ptr(), PhantomData)
    }
}

pub(crate) type Pointer = *mut c_void;
type Release = unsafe extern "C" fn(*mut u32, *mut Pointer) -> u32;

/// Each function takes a place for its minor status first, and returns its major one.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub(crate) struct Gssapi {
            $(pub $name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        fn load() -> Result<Gssapi, libloading::Error> {
            // SAFETY: Loading it has no preconditions, each type is that of the function in the
            // header, and the library is kept with its functions.
            unsafe {
                let library = Library::new(FILE)?;
                Ok(Gssapi { $($name: *library.get(stringify!($name))?,)* _library: library })
            }
        }
    };
}

functions! {
    gss_import_name(*const Buffer, *const Oid, *mut Pointer);
    gss_acquire_cred_from(
        Pointer, u32, *const OidSet, c_int, *const Store, *mut Pointer, Pointer, *mut u32
    );
    gss_init_sec_context(
        Pointer, *mut Pointer, Pointer, *const Oid, u32, u32, Pointer, *const Buffer, Pointer,
        *mut Buffer, *mut u32, *mut u32
    );
    gss_accept_sec_context(
        *mut Pointer, Pointer, *const Buffer, Pointer, *mut Pointer, Pointer, *mut Buffer, *mut u32,
        *mut u32, Pointer
    );
    gss_display_name(Pointer, *mut Buffer, Pointer);
    gss_wrap(Pointer, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Pointer, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Pointer);
    gss_release_cred(*mut Pointer);
    gss_delete_sec_context(*mut Pointer, *mut Buffer);
}

#[derive(Debug)]
pub(crate) struct Failure {
    /// One of `krb5.h`.
    pub code: i32,
    pub message: String,
}

impl Gssapi {
    pub fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Gssapi>> = LazyLock::new(|| {
            if !cfg!(feature = "gssapi") {
                return Err(Error::NotBuilt);
            }
            load().map_err(|error| {
                Error::NoLibrary(std::error::Error::source(&error).unwrap_or(&error).to_string())
            })
        });
        LOADED.as_ref().map_err(Error::clone)
    }

    /// Gives the major status.
    pub fn check(&self, call: impl FnOnce(*mut u32) -> u32) -> Result<u32, Failure> {
        let mut minor = 0;
        let major = call(&raw mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        // The minor status is Kerberos's own, and says more.
        let (status, kind) = if minor == 0 { (major, MAJOR_STATUS) } else { (minor, MINOR_STATUS) };
        let (_, message) = self.output(|text| {
            // SAFETY: Each pointer is to a live value, or is a null that the function allows.
            unsafe { (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, text) }
        });
        Err(Failure { code: minor as i32, message: String::from_utf8_lossy(&message).into_owned() })
    }

    /// Also gives the bytes with which `call` has the library fill the buffer.
    pub fn output<T>(&self, call: impl FnOnce(*mut Buffer) -> T) -> (T, Vec<u8>) {
        let mut buffer = Buffer(0, null(), PhantomData);
        let outcome = call(&raw mut buffer);
        if buffer.1.is_null() {
            return (outcome, Vec::new());
        }
        // SAFETY: The library has allocated that many bytes, which are not used after their release.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.1, buffer.0).to_vec();
            (self.gss_release_buffer)(&mut 0, &raw mut buffer);
            (outcome, bytes)
        }
    }

    pub fn name(&self, principal: &str) -> Result<Handle, Failure> {
        let (text, mut name) =
            (Buffer::of(principal.as_bytes()), Handle::new(self.gss_release_name));
        // SAFETY: Each pointer is to a live value.
        self.check(|minor| unsafe {
            (self.gss_import_name)(minor, &text, &PRINCIPAL_NAME, &raw mut name.pointer)
        })?;
        Ok(name)
    }
}

/// Owns a name or a credential, once the library has filled it in.
pub(crate) struct Handle {
    pub pointer: Pointer,
    release: Release,
}

impl Handle {
    pub fn new(release: Release) -> Self {
        Self { pointer: null_mut(), release }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.pointer.is_null() {
            // SAFETY: The library made it, nothing else owns it, and the library is never unloaded.
            unsafe { (self.release)(&mut 0, &raw mut self.pointer) };
        }
    }
}
