//! The overloads of a function.

use nyala_types::{Parameters, Prototype, Role};
use serde::{Deserialize, Serialize};

use super::types::StoredType;
use super::{convert, decode, encode};
use crate::{Function, FunctionBody, FunctionName, Result};

pub(crate) fn encode_functions(overloads: &[Function]) -> String {
    encode(&convert::<_, StoredFunction>(overloads.iter().cloned()))
}

pub(crate) fn decode_functions(name: &FunctionName, json: &str) -> Result<Vec<Function>> {
    let stored: Vec<StoredFunction> = decode(json, || format!("function {name}"))?;
    let function = |StoredFunction { prototype, body, owner }| Function {
        name: name.clone(),
        prototype: prototype.map(Prototype::from),
        body: match body {
            StoredBody::Native { library, symbol } => FunctionBody::Native { library, symbol },
            StoredBody::Java { jars, class } => FunctionBody::Java { jars, class },
            StoredBody::Sql { text, parameters, database } => {
                FunctionBody::Sql { text, parameters, database }
            }
            StoredBody::Routine { text, is_procedure } => {
                FunctionBody::Routine { text, is_procedure }
            }
            StoredBody::Model { algorithm, features, learned } => {
                FunctionBody::Model { algorithm, features, learned: learned.into() }
            }
        },
        owner,
    };
    Ok(stored.into_iter().map(function).collect())
}

#[derive(Serialize, Deserialize)]
struct StoredFunction {
    prototype: Option<StoredPrototype>,
    body: StoredBody,
    owner: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredBody {
    Native { library: String, symbol: String },
    Java { jars: Vec<String>, class: String },
    Sql { text: String, parameters: Vec<String>, database: String },
    Routine { text: String, is_procedure: bool },
    Model { algorithm: String, features: Vec<String>, learned: String },
}

#[derive(Serialize, Deserialize)]
struct StoredPrototype {
    role: StoredRole,
    parameters: Vec<StoredType>,
    repeats: bool,
    returns: StoredType,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredRole {
    Scalar,
    Aggregate,
    Table,
}

impl From<Function> for StoredFunction {
    fn from(Function { name: _, prototype, body, owner }: Function) -> Self {
        let body = match body {
            FunctionBody::Native { library, symbol } => StoredBody::Native { library, symbol },
            FunctionBody::Java { jars, class } => StoredBody::Java { jars, class },
            FunctionBody::Sql { text, parameters, database } => {
                StoredBody::Sql { text, parameters, database }
            }
            FunctionBody::Routine { text, is_procedure } => {
                StoredBody::Routine { text, is_procedure }
            }
            FunctionBody::Model { algorithm, features, learned } => {
                StoredBody::Model { algorithm, features, learned: learned.to_string() }
            }
        };
        Self { prototype: prototype.map(StoredPrototype::from), body, owner }
    }
}

impl From<Prototype> for StoredPrototype {
    fn from(Prototype { role, parameters, returns }: Prototype) -> Self {
        Self {
            role: match role {
                Role::Scalar => StoredRole::Scalar,
                Role::Aggregate => StoredRole::Aggregate,
                Role::Table => StoredRole::Table,
            },
            parameters: parameters.types.into_iter().map(StoredType).collect(),
            repeats: parameters.repeats,
            returns: StoredType(returns),
        }
    }
}

impl From<StoredPrototype> for Prototype {
    fn from(StoredPrototype { role, parameters, repeats, returns }: StoredPrototype) -> Self {
        let types = parameters.into_iter().map(|stored| stored.0).collect();
        Self {
            role: match role {
                StoredRole::Scalar => Role::Scalar,
                StoredRole::Aggregate => Role::Aggregate,
                StoredRole::Table => Role::Table,
            },
            parameters: Parameters { types, repeats },
            returns: returns.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_of_the_first_release_are_read_and_written_alike() {
        let json = concat!(
            r#"[{"prototype":{"role":"table","parameters":[["int"]],"repeats":true,"#,
            r#""returns":["array",{"struct":["n"]},"bigint"]},"#,
            r#""body":{"native":{"library":"file:///f.so","symbol":"s"}},"owner":"ann"},"#,
            r#"{"prototype":null,"body":{"java":{"jars":["file:///f.jar"],"class":"a.B"}},"owner":""},"#,
            r#"{"prototype":{"role":"scalar","parameters":[["date"]],"repeats":false,"returns":["date"]},"#,
            r#""body":{"sql":{"text":"d","parameters":["d"],"database":"x"}},"owner":""},"#,
            r#"{"prototype":null,"body":{"routine":{"text":"t","is_procedure":true}},"owner":""},"#,
            r#"{"prototype":null,"body":{"model":{"algorithm":"a","features":["x"],"learned":"{}"}},"#,
            r#""owner":""}]"#
        );
        let name = FunctionName { database: "d".into(), function: "f".into() };
        let functions = decode_functions(&name, json).unwrap();
        let prototype = functions[0].prototype.as_ref().unwrap();
        assert_eq!(prototype.to_string(), "(INT...) RETURNS TABLE(n BIGINT)");
        assert_eq!(encode_functions(&functions), json);
    }
}
