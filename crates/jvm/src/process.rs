//! One JVM. It ends when it is dropped, when this process ends, or after ten idle minutes.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Connection, Error, Patience, Result};

/// Before the port, on a line of its output.
const GREETING: &str = "nyala listens on ";
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Its connections close a moment before its exit status can be had.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: u64 = 1000;
const KEPT_LINES: usize = 3;

#[derive(Debug)]
pub struct Jvm {
    child: Mutex<Child>,
    port: u16,
    /// Any program on this machine can reach the port.
    password: String,
    last_lines: Arc<Mutex<VecDeque<String>>>,
}

impl Jvm {
    pub(crate) fn start(java: Command, patience: Patience) -> Result<Self> {
        let (greeted, greeting) = mpsc::channel();
        let mut jvm = Self::spawn(java, greeted)
            .map_err(|error| Error::NotStarted(format!("java could not be run: {error}")))?;
        let (started, patience) =
            (Instant::now(), Patience { limit: Some(START_TIMEOUT), ..patience });
        jvm.port = loop {
            match greeting.recv_timeout(Patience::NAP) {
                Ok(port) => break port,
                Err(RecvTimeoutError::Timeout) => patience.check(started)?,
                Err(RecvTimeoutError::Disconnected) => {
                    let said = Vec::from(jvm.last_lines.lock().clone()).join(" ");
                    return Err(Error::NotStarted(format!("the JVM did not start: {said}")));
                }
            }
        };
        Ok(jvm)
    }

    fn spawn(mut java: Command, greeted: mpsc::Sender<u16>) -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        // A group of its own spares it the Ctrl-C that cancels a query in the shell.
        java.stdin(Stdio::piped()).stdout(input.try_clone()?).stderr(input).process_group(0);
        let password = uuid::Uuid::new_v4().simple().to_string();
        let jvm =
            Self { child: java.spawn()?.into(), port: 0, password, last_lines: Arc::default() };
        let (pid, last_lines) = (jvm.child.lock().id(), Arc::clone(&jvm.last_lines));
        if let Some(stdin) = &mut jvm.child.lock().stdin {
            // If it has ended already, its output will say why.
            writeln!(stdin, "{}", jvm.password).ok();
        }
        std::thread::Builder::new().name("nyala-jvm".into()).spawn(move || {
            for line in lines_of(output) {
                match line.strip_prefix(GREETING).and_then(|port| port.parse().ok()) {
                    Some(port) => _ = greeted.send(port),
                    None => {
                        tracing::info!(jvm = pid, "{}", line.escape_debug());
                        let mut kept = last_lines.lock();
                        kept.push_back(line);
                        if kept.len() > KEPT_LINES {
                            kept.pop_front();
                        }
                    }
                }
            }
        })?;
        Ok(jvm)
    }

    /// Fails if it has ended. Otherwise it stays for as long as the connection does.
    pub fn connect(self: &Arc<Self>, patience: Patience) -> Result<Connection> {
        // Another program may have its port by now.
        if !matches!(self.child.lock().try_wait(), Ok(None)) {
            return Err(self.loss());
        }
        Connection::open(Arc::clone(self), self.port, &self.password, patience)
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().and_then(|()| child.wait()).ok();
    }

    /// For a connection that has broken.
    pub(crate) fn loss(&self) -> Error {
        let since = Instant::now();
        while since.elapsed() < EXIT_TIMEOUT {
            if let Ok(Some(status)) = self.child.lock().try_wait() {
                return Error::Lost(status.to_string());
            }
            std::thread::sleep(Patience::NAP);
        }
        Error::Lost("it closed the connection".to_owned())
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A long line comes in pieces.
fn lines_of(output: impl Read) -> impl Iterator<Item = String> {
    let mut output = BufReader::new(output);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        output
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|it| *it > 0)?;
        Some(String::from_utf8_lossy(&line).trim_end().to_owned())
    })
}
