//! Hive's permanent functions, each a Java class and its jars.

use std::sync::Arc;

use nyala_wire::Arguments;

use super::client::Client;
use super::layout::{hive_location, url_of};
use super::thrift;
use crate::{Function, FunctionBody, FunctionName, Result};

/// Of `FunctionType`, and of `ResourceType`.
const JAVA: i32 = 1;
const JAR: i32 = 1;

fn naming(name: &FunctionName) -> Arguments {
    Arguments::default().text(&name.database).text(&name.function)
}

impl Client {
    pub async fn function_names(self: &Arc<Self>, database: &str) -> Result<Vec<String>> {
        self.read("get_functions", Arguments::default().text(database).text("*")).await?.value()
    }

    pub async fn function(self: &Arc<Self>, name: &FunctionName) -> Result<Option<Function>> {
        // Hive 2 reports a missing function as a failure of its own.
        if !self.function_names(&name.database).await?.contains(&name.function) {
            return Ok(None);
        }
        let raw = self.read("get_function", naming(name)).await?.value_unless(2)?;
        Ok(raw.map(|thrift::Function { class, owner, resources, .. }| {
            let jars = resources.into_iter().flatten().filter(|resource| resource.kind == JAR);
            let jars = jars.map(|jar| url_of(&jar.uri, "")).collect();
            let (name, owner) = (name.clone(), owner.unwrap_or_default());
            Function { name, prototype: None, body: FunctionBody::Java { jars, class }, owner }
        }))
    }

    pub async fn put_function(
        self: &Arc<Self>,
        function: &Function,
        replaces: bool,
    ) -> Result<bool> {
        let Function { name, body: FunctionBody::Java { jars, class }, owner, .. } = function
        else {
            return Ok(false);
        };
        let resource = |jar: &String| thrift::Resource { kind: JAR, uri: hive_location(jar) };
        let raw = thrift::Function {
            name: name.function.clone(),
            database: name.database.clone(),
            class: class.clone(),
            owner: Some(owner.clone()),
            owner_type: Some(thrift::USER),
            kind: Some(JAVA),
            resources: Some(jars.iter().map(resource).collect()),
        };
        // Hive 2's `alter_function` keeps the old jars.
        if replaces {
            self.drop_function(name).await?;
        }
        match self.write("create_function", Arguments::default().with(&raw)).await? {
            answer if answer.threw(1) => Ok(false),
            answer => answer.done().map(|()| true),
        }
    }

    pub async fn drop_function(self: &Arc<Self>, name: &FunctionName) -> Result<()> {
        match self.write("drop_function", naming(name)).await? {
            answer if answer.threw(1) => Ok(()),
            answer => answer.done(),
        }
    }
}
