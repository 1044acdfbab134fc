//! The users, such as Hue, who may act for others.

use std::collections::HashMap;
use std::str::FromStr;

/// From Impala's form, `hue=ada,bob;gateway=*`.
#[derive(Clone, Debug, Default)]
pub struct Delegations(HashMap<String, Vec<String>>);

#[derive(Clone, Debug, Default)]
pub struct Proxies {
    pub of_users: Delegations,
    pub of_groups: Delegations,
}

impl FromStr for Delegations {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut delegations = Self::default();
        for entry in text.split(';').filter(|entry| !entry.trim().is_empty()) {
            let (proxy, names) = entry.split_once('=').ok_or("expected PROXY=NAME,NAME;PROXY=*")?;
            let names = names.split(',').map(|name| name.trim().to_owned());
            delegations.0.entry(proxy.trim().to_owned()).or_default().extend(names);
        }
        Ok(delegations)
    }
}

impl Delegations {
    fn has(&self, proxy: &str, name: &str) -> bool {
        self.0.get(proxy).is_some_and(|names| names.iter().any(|it| it == "*" || it == name))
    }
}

impl Proxies {
    pub(super) fn allow(&self, proxy: &str, user: &str, groups: &[String]) -> bool {
        self.of_users.has(proxy, user)
            || groups.iter().any(|group| self.of_groups.has(proxy, group))
    }
}
