//! What a privilege is on.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    /// A database, a table or a column, by its names from the outside in. The server has none.
    Named(Vec<String>),
    /// In its normal form, with no slash at its end.
    Uri(String),
}

impl Object {
    pub const SERVER: Self = Self::Named(Vec::new());

    pub fn named(names: &[&str]) -> Self {
        Self::Named(names.iter().map(|name| (*name).to_owned()).collect())
    }

    /// A routine or a model. Its parentheses set it apart from a table of the same name.
    pub fn callable(database: &str, name: &str) -> Self {
        Self::named(&[database, &format!("{name}()")])
    }

    pub fn callable_name(&self) -> Option<&str> {
        self.parts()[1].strip_suffix("()")
    }

    /// Whether it is `other`, or holds it.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(outer), Self::Named(inner)) => inner.starts_with(outer),
            (Self::Named(outer), Self::Uri(_)) => outer.is_empty(),
            (Self::Uri(outer), Self::Uri(inner)) => inner
                .strip_prefix(outer.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            (Self::Uri(_), Self::Named(_)) => false,
        }
    }

    /// Its database, table, column and URI, each empty if it has none.
    pub fn parts(&self) -> [&str; 4] {
        match self {
            Self::Named(names) => std::array::from_fn(|at| names.get(at).map_or("", |name| name)),
            Self::Uri(uri) => ["", "", "", uri],
        }
    }

    pub(crate) fn from_parts([database, table, column, uri]: [String; 4]) -> Self {
        if !uri.is_empty() {
            return Self::Uri(uri);
        }
        Self::Named([database, table, column].into_iter().take_while(|it| !it.is_empty()).collect())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) if names.is_empty() => f.write_str("server"),
            Self::Named(names) => f.write_str(&names.join(".")),
            Self::Uri(uri) => f.write_str(uri),
        }
    }
}
