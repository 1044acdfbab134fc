//! The envelope around a call and its reply.

use bytes::Bytes;

use crate::boundary::Boundary;
use crate::{
    Error, Field, Reader, Result, Thrift, WireType, structs, write_field_header, write_struct_end,
};

const VERSION: [u8; 3] = [0x80, 1, 0];
const CALL: u8 = 1;
const REPLY: u8 = 2;
const EXCEPTION: u8 = 3;
const MAX_METHOD_BYTES: usize = 256;
const UNKNOWN_METHOD: i32 = 1;

structs! {
    /// One that a method declares has no kind.
    Exception { 1 message: Option<String>, 2 kind: Option<i32> }
}

#[derive(Debug)]
pub struct Call {
    pub method: String,
    sequence: i32,
    arguments: Bytes,
}

impl Call {
    /// Reads a message that is known to be whole.
    pub fn parse(message: Bytes) -> Result<Self> {
        let (method, sequence, header_bytes) = read_header(&message, Sender::Client)?;
        let end = Boundary::of(WireType::Struct, header_bytes).find(&message)?;
        Ok(Self { method, sequence, arguments: message.slice(header_bytes..end) })
    }

    /// The first argument, for services whose methods each take one request.
    pub fn request<T: Thrift>(&self) -> Result<T> {
        self.argument(1)
    }

    pub fn argument<T: Thrift>(&self, id: i16) -> Result<T> {
        find_field(&self.arguments, id)?.ok_or(Error::MissingField("request"))
    }

    /// The message that returns a struct, whose fields the caller writes.
    pub fn reply(&self, write_fields: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        self.result(|out| {
            write_field_header(out, 0, WireType::Struct);
            write_fields(out);
            write_struct_end(out);
        })
    }

    pub fn returning(&self, value: &impl Field) -> Vec<u8> {
        self.result(|out| value.write_field(out, 0))
    }

    /// `id` is the exception's place among those that the method declares.
    pub fn throwing(&self, id: i16, message: &str) -> Vec<u8> {
        let exception = Exception { message: Some(message.to_owned()), kind: None };
        self.result(|out| exception.write_field(out, id))
    }

    pub fn unknown_method(&self) -> Vec<u8> {
        let mut out = header(EXCEPTION, &self.method, self.sequence);
        let message = Some(format!("Invalid method name: '{}'", self.method));
        Exception { message, kind: Some(UNKNOWN_METHOD) }.write(&mut out);
        out
    }

    fn result(&self, write_field: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = header(REPLY, &self.method, self.sequence);
        write_field(&mut out);
        write_struct_end(&mut out);
        out
    }
}

/// For a client whose call is not worth reading. Clients look for an exception before the call's name.
pub fn refusal_of_any_call(reason: &str) -> Vec<u8> {
    let mut out = header(EXCEPTION, "", 0);
    Exception { message: Some(reason.to_owned()), kind: None }.write(&mut out);
    out
}

/// Those of a call that a client makes, numbered from 1.
#[derive(Debug, Default)]
pub struct Arguments {
    fields: Vec<u8>,
    count: i16,
}

impl Arguments {
    pub fn with(mut self, value: &impl Field) -> Self {
        self.count += 1;
        value.write_field(&mut self.fields, self.count);
        self
    }

    pub fn text(self, text: &str) -> Self {
        self.with(&text.to_owned())
    }

    /// A connection has one call under way, so sequence numbers would tell nothing.
    pub(crate) fn message(&self, method: &str) -> Vec<u8> {
        let mut out = header(CALL, method, 0);
        out.extend_from_slice(&self.fields);
        write_struct_end(&mut out);
        out
    }
}

#[derive(Debug)]
pub struct Reply {
    /// The exception's place among those that the method declares, and its message.
    pub thrown: Option<(i16, String)>,
    result: Bytes,
}

impl Reply {
    pub(crate) fn parse(message: Bytes, call: &str) -> Result<Self> {
        let (method, _, header_bytes) = read_header(&message, Sender::Server)?;
        let result = message.slice(header_bytes..);
        let text = |input: &mut Reader<'_>| {
            Exception::read(input).map(|it| it.message.unwrap_or_default())
        };
        let mut input = Reader::new(&result);
        if message[VERSION.len()] == EXCEPTION {
            return Err(Error::Application(text(&mut input)?));
        }
        let thrown = match input.field_header()? {
            _ if method != call => return Err(Error::NotAReply),
            None | Some((0, _)) => None,
            Some((id, _)) => Some((id, text(&mut input)?)),
        };
        Ok(Self { thrown, result })
    }

    pub fn returned<T: Thrift>(&self) -> Result<T> {
        find_field(&self.result, 0)?.ok_or(Error::MissingField("success"))
    }
}

fn find_field<T: Thrift>(fields: &[u8], wanted: i16) -> Result<Option<T>> {
    let mut input = Reader::new(fields);
    while let Some((id, ty)) = input.field_header()? {
        if (id, ty) == (wanted, T::TYPE) {
            return T::read(&mut input).map(Some);
        }
        input.skip(ty)?;
    }
    Ok(None)
}

fn header(kind: u8, method: &str, sequence: i32) -> Vec<u8> {
    let mut out = [&VERSION[..], &[kind]].concat();
    crate::write_bytes(&mut out, method.as_bytes());
    sequence.write(&mut out);
    out
}

#[derive(Clone, Copy)]
pub(crate) enum Sender {
    Client,
    Server,
}

/// The method, the sequence number and the header's length. Garbage fails at its first wrong byte.
fn read_header(bytes: &[u8], sender: Sender) -> Result<(String, i32, usize)> {
    let (kinds, garbage) = match sender {
        Sender::Client => (CALL..=CALL, Error::NotACall),
        Sender::Server => (REPLY..=EXCEPTION, Error::NotAReply),
    };
    let mut input = Reader::new(bytes);
    for expected in VERSION.map(|byte| byte..=byte).into_iter().chain([kinds]) {
        if !expected.contains(&input.array::<1>()?[0]) {
            return Err(garbage);
        }
    }
    if Reader::new(&bytes[VERSION.len() + 1..]).length()? > MAX_METHOD_BYTES {
        return Err(garbage);
    }
    Ok((String::read(&mut input)?, i32::read(&mut input)?, bytes.len() - input.remaining()))
}

/// Finds the end of a message as its bytes arrive.
pub(crate) struct MessageBoundary {
    sender: Sender,
    body: Option<Boundary>,
}

impl MessageBoundary {
    pub fn new(sender: Sender) -> Self {
        Self { sender, body: None }
    }

    pub fn find(&mut self, bytes: &[u8]) -> Result<usize> {
        let body = match &mut self.body {
            Some(body) => body,
            None => {
                self.body.insert(Boundary::of(WireType::Struct, read_header(bytes, self.sender)?.2))
            }
        };
        body.find(bytes)
    }
}
