//! One end of an authenticated connection.

use std::ptr::null_mut;

use nyala_wire::SecurityContext;

use crate::library::{Buffer, Failure, Gssapi, Handle, INDEFINITE, KERBEROS, Pointer};
use crate::{Error, Result, login, principal};

const CONTINUE_NEEDED: u32 = 1;
const DEFAULT_QOP: u32 = 0;
const MUTUAL: u32 = 2;
const DETECT_REPLAYS: u32 = 4;
const KEEP_SEQUENCE: u32 = 8;
const CONFIDENTIALITY: u32 = 16;
const INTEGRITY: u32 = 32;

pub struct Context {
    gssapi: &'static Gssapi,
    pointer: Pointer,
    credential: Handle,
    /// The name of the other end.
    peer: Handle,
    is_established: bool,
}

// SAFETY: The library's objects belong to no thread, and these are used only through `&mut self`.
unsafe impl Send for Context {}
// SAFETY: As above.
unsafe impl Sync for Context {}

/// Also gives the first token, which has the ticket. It waits for DNS and the KDC.
/// `_HOST` in the service's principal stands for `host`.
pub fn start_context(service: &str, host: &str) -> Result<(Context, Vec<u8>)> {
    let (gssapi, credential) = (Gssapi::get()?, login::current_credential()?.handle);
    let service = principal::at_host(service, host);
    let started = gssapi.name(&service).and_then(|service| {
        let mut context = Context {
            gssapi,
            pointer: null_mut(),
            credential,
            peer: service,
            is_established: false,
        };
        context.advance(&[]).map(|token| (context, token))
    });
    started.map_err(|failure| Error::Service { service, cause: failure.message })
}

/// A client whose ticket was for one of the keytab's principals.
pub struct Accepted {
    pub context: Context,
    /// Such as `ada@EXAMPLE.COM`.
    pub client: String,
    /// For the client, if it wants the server to prove who it is.
    pub proof: Vec<u8>,
}

/// Takes a client's first token, bare or within SPNEGO. It reads the keytab and the replay cache.
pub fn accept_ticket(token: &[u8]) -> Result<Accepted> {
    let keytab = login::keytab().ok_or_else(|| Error::Refused("there is no keytab".to_owned()))?;
    let (gssapi, credential) = (Gssapi::get()?, keytab.acceptor()?);
    let peer = Handle::new(gssapi.gss_release_name);
    let mut context =
        Context { gssapi, pointer: null_mut(), credential, peer, is_established: true };
    let (major, proof) = gssapi.output(|proof| {
        // SAFETY: Each pointer is to a live value, or is a null that the function allows.
        gssapi.check(|minor| unsafe {
            (gssapi.gss_accept_sec_context)(
                minor,
                &raw mut context.pointer,
                context.credential.pointer,
                &Buffer::of(token),
                null_mut(),
                &raw mut context.peer.pointer,
                null_mut(),
                proof,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })
    });
    let refused = |failure: Failure| Error::Refused(failure.message);
    if major.map_err(refused)? & CONTINUE_NEEDED != 0 {
        return Err(Error::Refused("the first token holds no Kerberos ticket".to_owned()));
    }
    let (major, name) = gssapi.output(|name| {
        // SAFETY: The context is established, so the library has filled in the name.
        gssapi.check(|minor| unsafe {
            (gssapi.gss_display_name)(minor, context.peer.pointer, name, null_mut())
        })
    });
    major.map_err(refused)?;
    let client = String::from_utf8(name).map_err(|error| Error::Refused(error.to_string()))?;
    Ok(Accepted { context, client, proof })
}

impl Context {
    fn advance(&mut self, token: &[u8]) -> Result<Vec<u8>, Failure> {
        let gssapi = self.gssapi;
        let (major, answer) = gssapi.output(|answer| {
            // SAFETY: Each pointer is to a live value, or is a null that the function allows.
            gssapi.check(|minor| unsafe {
                (gssapi.gss_init_sec_context)(
                    minor,
                    self.credential.pointer,
                    &raw mut self.pointer,
                    self.peer.pointer,
                    &KERBEROS,
                    MUTUAL | DETECT_REPLAYS | KEEP_SEQUENCE | CONFIDENTIALITY | INTEGRITY,
                    INDEFINITE,
                    null_mut(),
                    &Buffer::of(token),
                    null_mut(),
                    answer,
                    null_mut(),
                    null_mut(),
                )
            })
        });
        self.is_established = major? & CONTINUE_NEEDED == 0;
        Ok(answer)
    }
}

impl SecurityContext for Context {
    fn step(&mut self, token: &[u8]) -> nyala_wire::Result<Vec<u8>> {
        self.advance(token).map_err(|failure| rejected(&failure.message))
    }

    fn is_established(&self) -> bool {
        self.is_established
    }

    fn wrap(&mut self, message: &[u8], encrypts: bool) -> nyala_wire::Result<Vec<u8>> {
        let (gssapi, input, mut is_encrypted) = (self.gssapi, Buffer::of(message), 0);
        let (major, token) = gssapi.output(|token| {
            let (wanted, done) = (encrypts.into(), &raw mut is_encrypted);
            // SAFETY: Each pointer is to a live value.
            gssapi.check(|minor| unsafe {
                (gssapi.gss_wrap)(minor, self.pointer, wanted, DEFAULT_QOP, &input, done, token)
            })
        });
        match major {
            Err(failure) => Err(rejected(&failure.message)),
            Ok(_) if encrypts && is_encrypted == 0 => Err(rejected("it cannot encrypt")),
            Ok(_) => Ok(token),
        }
    }

    fn unwrap(&mut self, token: &[u8]) -> nyala_wire::Result<(Vec<u8>, bool)> {
        let (gssapi, input, mut is_encrypted) = (self.gssapi, Buffer::of(token), 0);
        let (major, message) = gssapi.output(|message| {
            let done = &raw mut is_encrypted;
            // SAFETY: Each pointer is to a live value, or is a null that the function allows.
            gssapi.check(|minor| unsafe {
                (gssapi.gss_unwrap)(minor, self.pointer, &input, message, done, null_mut())
            })
        });
        match major {
            Err(failure) => Err(rejected(&failure.message)),
            Ok(0) => Ok((message, is_encrypted != 0)),
            // The library reports that as information, not as an error.
            Ok(_) => Err(rejected("a message is repeated or out of order")),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.pointer.is_null() {
            let delete = self.gssapi.gss_delete_sec_context;
            // SAFETY: The library made it, and nothing else owns it.
            unsafe { delete(&mut 0, &raw mut self.pointer, null_mut()) };
        }
    }
}

fn rejected(cause: &str) -> nyala_wire::Error {
    nyala_wire::Error::Security(format!("Kerberos failed: {cause}"))
}
