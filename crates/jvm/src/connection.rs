//! Requests and their answers, one at a time. A thread of the JVM serves each connection.
//!
//! A request is its length and its bytes. An answer is pieces, each a status, a length and bytes. An
//! empty piece is a sign of progress.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use crate::{Error, Jvm, Patience, Request, Result};

const MAX_ANSWER_BYTES: usize = 512 << 20;

const MORE: u8 = 0;
const DONE: u8 = 1;
const THROWN: u8 = 2;
/// It has thrown an error after which the JVM cannot be trusted, such as for want of memory.
const BROKEN: u8 = 3;

/// After any error but [`Error::Thrown`], it is of no more use.
#[derive(Debug)]
pub struct Connection {
    socket: TcpStream,
    jvm: Arc<Jvm>,
    max_answer_bytes: usize,
}

impl Connection {
    pub(crate) fn open(
        jvm: Arc<Jvm>,
        port: u16,
        password: &str,
        patience: Patience,
    ) -> Result<Self> {
        let connect = || -> io::Result<_> {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(Patience::NAP))?;
            socket.set_write_timeout(Some(Patience::NAP))?;
            Ok(socket)
        };
        let socket = connect().map_err(|_| jvm.loss())?;
        let mut connection = Self { socket, jvm, max_answer_bytes: MAX_ANSWER_BYTES };
        connection.send(password.as_bytes(), patience)?;
        connection.answer(patience)?;
        Ok(connection)
    }

    pub fn limit_answers_to(&mut self, bytes: usize) {
        self.max_answer_bytes = bytes.min(MAX_ANSWER_BYTES);
    }

    pub fn ask(&mut self, request: &Request, patience: Patience) -> Result<Vec<u8>> {
        let length = i32::try_from(request.len()).map_err(|_| Error::TooLarge)?;
        self.send(&length.to_le_bytes(), patience)?;
        self.send(&request.0, patience)?;
        self.answer(patience)
    }

    fn answer(&mut self, patience: Patience) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        loop {
            let mut header = [0; 5];
            self.receive(&mut header, patience)?;
            let [status, length @ ..] = header;
            let (start, length) = (answer.len(), u32::from_le_bytes(length) as usize);
            if start + length > self.max_answer_bytes {
                return Err(Error::TooLarge);
            }
            answer.resize(start + length, 0);
            self.receive(&mut answer[start..], patience)?;
            let text = || String::from_utf8_lossy(&answer[start..]).into_owned();
            match status {
                MORE => patience.check(Instant::now())?,
                DONE => return Ok(answer),
                THROWN => return Err(Error::Thrown(text())),
                BROKEN => {
                    self.jvm.kill();
                    return Err(Error::Lost(text()));
                }
                _ => return Err(Error::Garbled),
            }
        }
    }

    fn send(&mut self, bytes: &[u8], patience: Patience) -> Result<()> {
        self.transfer(bytes.len(), patience, |socket, done| socket.write(&bytes[done..]))
    }

    fn receive(&mut self, bytes: &mut [u8], patience: Patience) -> Result<()> {
        self.transfer(bytes.len(), patience, |socket, done| socket.read(&mut bytes[done..]))
    }

    fn transfer(
        &mut self,
        length: usize,
        patience: Patience,
        mut step: impl FnMut(&mut TcpStream, usize) -> io::Result<usize>,
    ) -> Result<()> {
        let (mut done, mut since) = (0, Instant::now());
        while done < length {
            match step(&mut self.socket, done) {
                Ok(count @ 1..) => (done, since) = (done + count, Instant::now()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    patience.check(since)?;
                }
                _ => return Err(self.jvm.loss()),
            }
        }
        Ok(())
    }
}
