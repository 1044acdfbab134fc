//! Users' functions: their `statements`, this node's copies of their `files`, and the `linking` of a
//! call to its code.

mod files;
mod linking;
pub(crate) mod statements;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use nyala_access::{Object, Privilege};
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_syntax::statement::CallableKind;
use nyala_udf::{JvmPool, NativeLibrary};
use parking_lot::Mutex;

use self::files::CodeFiles;
pub(crate) use self::linking::Linker;
use crate::access::Need;
use crate::{Access, Result};

#[derive(Clone, Debug)]
pub struct JavaConfig {
    /// Without it, no Java function runs.
    pub hive_class_path: Option<String>,
    /// Without it, no HBase table is read.
    pub hbase_class_path: Option<String>,
    /// Of each JVM, separated by spaces.
    pub options: String,
    /// The most JVMs that run functions.
    pub processes: usize,
}

impl JavaConfig {
    pub const OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC";
    pub const PROCESSES: usize = 8;

    pub(crate) fn settings(
        &self,
        class_path: &Option<String>,
        scratch: &Path,
    ) -> nyala_jvm::Settings {
        let options = self.options.split_whitespace().map(str::to_owned).collect();
        nyala_jvm::Settings { class_path: class_path.clone(), options, scratch: scratch.to_owned() }
    }
}

impl Default for JavaConfig {
    fn default() -> Self {
        let (options, processes) = (Self::OPTIONS.to_owned(), Self::PROCESSES);
        Self { hive_class_path: None, hbase_class_path: None, options, processes }
    }
}

/// What this node has of functions' code. None of it exists until a statement calls one.
pub(crate) struct UserCode {
    files: CodeFiles,
    /// By the digests of their files.
    libraries: Mutex<HashMap<u128, Arc<NativeLibrary>>>,
    jvms: Arc<JvmPool>,
}

impl UserCode {
    pub fn new(java: &JavaConfig, scratch: &Path) -> Self {
        Self {
            files: CodeFiles::new(scratch),
            libraries: Mutex::default(),
            jvms: JvmPool::new(java.settings(&java.hive_class_path, scratch), java.processes),
        }
    }
}

pub(crate) fn object_of_callable(name: &FunctionName) -> Object {
    Object::callable(&name.database, &name.function)
}

/// Routines and models run no code of their own, so users may create them, and grant them.
pub(crate) fn has_grants(function: &Function) -> bool {
    matches!(function.body, FunctionBody::Routine { .. } | FunctionBody::Model { .. })
}

pub(crate) fn kind_of(function: &Function) -> CallableKind {
    match function.body {
        FunctionBody::Routine { is_procedure: true, .. } => CallableKind::Procedure,
        FunctionBody::Model { .. } => CallableKind::Model,
        _ => CallableKind::Function,
    }
}

impl Access {
    /// Those in a database in which they have some privilege, in alphabetical order.
    pub async fn function_names(&self, database: &str) -> Result<Vec<String>> {
        self.require_database(database).await?;
        Ok(self.engine.functions.names(database).await?)
    }

    pub(crate) async fn overloads(
        &self,
        name: &FunctionName,
        is_in_view: bool,
    ) -> Result<Vec<Function>> {
        if !is_in_view {
            self.require_database(&name.database).await?;
        }
        let overloads = self.engine.functions.overloads(name).await?;
        if !is_in_view && overloads.first().is_some_and(has_grants) {
            self.require(Privilege::Execute, object_of_callable(name)).await?;
        }
        let has_secrets = |function: &Function| match &function.body {
            FunctionBody::Sql { text, .. } | FunctionBody::Routine { text, .. } => {
                nyala_syntax::without_secrets(text).is_some()
            }
            _ => false,
        };
        if overloads.iter().any(has_secrets) {
            let is_visible = self.allows(Need::Metadata, &Object::named(&[&name.database])).await?;
            let trail = &mut *self.trail.lock();
            trail.has_secrets = true;
            trail.hidden_functions.extend((!is_visible).then(|| name.to_string()));
        }
        Ok(overloads)
    }
}
