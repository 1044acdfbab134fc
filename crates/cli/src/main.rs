//! The `nyala` command.

mod allocator;
mod cluster_flags;
mod console;
mod demo;
mod error;
mod flagfile;
mod flags;
mod java_flags;
mod kerberos_flags;
mod ldap_flags;
mod logging;
mod output;
mod script;
mod security_flags;
mod serve;
mod shell;
mod switch;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use crate::console::Console;
use crate::error::Result;
use crate::flags::{Command, SqlFlags};

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    let arguments = std::env::args_os().collect();
    let outcome = match flagfile::parse(arguments).unwrap_or_else(|error| error.exit()) {
        Command::Sql(flags) => sql(flags),
        Command::Demo(flags) => demo::run(flags),
        Command::Serve(flags) => serve::run(*flags),
    };
    outcome.map_or_else(|error| error.report(), |()| ExitCode::SUCCESS)
}

fn sql(flags: SqlFlags) -> Result<()> {
    let script = match (flags.query, flags.file) {
        (Some(query), _) => Some(query),
        (None, Some(path)) => Some(script::read(&path)?),
        (None, None) if io::stdin().is_terminal() => None,
        (None, None) => Some(script::read("-".as_ref())?),
    };
    logging::start(flags.engine.log_level, logging::Level::Off);
    flags.engine.kerberos.log_in(None)?;
    let config = flags.engine.config();
    let data_dir = config.data_dir.clone();
    let mut console = Console::open(config, flags.output)?;
    match script {
        Some(script) => script::run(&mut console, &script).map(drop),
        None => shell::run(&mut console, &data_dir),
    }
}
