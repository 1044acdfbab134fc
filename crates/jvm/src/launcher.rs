//! Compiles a program, once, and starts JVMs that run it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{Error, Jvm, Patience, Result};

const SERVER_SOURCES: [(&str, &str); 3] = [
    ("Answer.java", include_str!("../java/Answer.java")),
    ("Server.java", include_str!("../java/Server.java")),
    ("SqlType.java", include_str!("../java/SqlType.java")),
];
/// Hadoop's libraries reach into these, which Java has forbidden since 17.
const OPENED_PACKAGES: [&str; 6] =
    ["java.lang", "java.lang.reflect", "java.net", "java.nio", "java.util", "sun.nio.ch"];
const MAX_QUOTED_LINES: usize = 3;

#[derive(Debug)]
pub struct Program {
    /// In the package `nyala`.
    pub main_class: &'static str,
    /// Each with the name of its file.
    pub sources: &'static [(&'static str, &'static str)],
    /// The flag that gives its class path, and what that must hold.
    pub flag: &'static str,
    pub needs: &'static str,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub class_path: Option<String>,
    pub options: Vec<String>,
    /// In which it may make a folder of its own.
    pub scratch: PathBuf,
}

#[derive(Debug)]
pub struct Launcher {
    program: &'static Program,
    settings: Settings,
    classes: Mutex<Option<TempDir>>,
}

impl Launcher {
    pub fn new(program: &'static Program, settings: Settings) -> Self {
        Self { program, settings, classes: Mutex::default() }
    }

    pub fn start(&self, patience: Patience) -> Result<Jvm> {
        let Program { main_class, flag, needs, .. } = self.program;
        let unset =
            || Error::NotStarted(format!("nyala was started without {flag}, which names {needs}"));
        let class_path = self.settings.class_path.as_ref().ok_or_else(unset)?;
        let mut classes = self.classes.lock();
        let folder = match &*classes {
            Some(compiled) => compiled.path().to_owned(),
            None => classes.insert(self.compile(class_path)?).path().to_owned(),
        };
        drop(classes);
        let mut paths = OsString::from(&folder);
        paths.extend([":", class_path].map(OsString::from));
        let mut java = Command::new(tool("java"));
        java.args([
            "-XX:+IgnoreUnrecognizedVMOptions",
            "-Duser.timezone=UTC",
            "-Dfile.encoding=UTF-8",
        ]);
        java.arg(format!("-XX:ErrorFile={}/crash.log", folder.display()));
        java.args(OPENED_PACKAGES.map(|name| format!("--add-opens=java.base/{name}=ALL-UNNAMED")));
        java.args(&self.settings.options).arg("-cp").arg(paths).arg(format!("nyala.{main_class}"));
        Jvm::start(java, patience)
    }

    fn compile(&self, class_path: &str) -> Result<TempDir> {
        let Program { flag, needs, sources, .. } = self.program;
        let javac = tool("javac");
        let run = || -> io::Result<_> {
            let folder = TempDir::with_prefix_in("java-", &self.settings.scratch)?;
            let mut command = Command::new(&javac);
            command.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-nowarn", "-cp", class_path]);
            command.arg("-d").arg(folder.path());
            for (name, text) in SERVER_SOURCES.iter().chain(*sources) {
                fs::write(folder.path().join(name), text)?;
                command.arg(folder.path().join(name));
            }
            Ok((command.output()?, folder))
        };
        let (output, folder) = run().map_err(|error| {
            let javac = javac.display();
            Error::NotStarted(format!(
                "{javac} could not be run: {error}. Install a JDK, or set JAVA_HOME"
            ))
        })?;
        if output.status.success() {
            return Ok(folder);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let errors = said.lines().filter_map(|line| Some(line.split_once("error: ")?.1));
        let errors = Vec::from_iter(errors.take(MAX_QUOTED_LINES)).join("; ");
        Err(Error::NotStarted(format!("{flag} must name {needs}, but javac says: {errors}")))
    }
}

fn tool(name: &str) -> PathBuf {
    env::var_os("JAVA_HOME").map_or(name.into(), |home| Path::new(&home).join("bin").join(name))
}
