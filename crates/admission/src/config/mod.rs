//! The pools that `fair-scheduler.xml` and `llama-site.xml` describe.

mod allocations;
mod placement;
mod site;
#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::time::Duration;

use roxmltree::{Document, Node, ParsingOptions};
use serde::{Deserialize, Serialize};

use self::allocations::Allocations;
use self::site::Site;
use crate::Limits;

/// The only pool of a server that has no allocation file.
const DEFAULT_POOL: &str = "default-pool";
/// That of an executor which names none. It belongs to no pool, not even to `root.default`.
pub const DEFAULT_GROUP: &str = "default";
const MAX_ELEMENT_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{0}")]
    Allocations(String),
    #[error("{0}")]
    Site(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// The primary one first.
    pub groups: Vec<String>,
}

/// A user's place in a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub pool: String,
    pub user: String,
    /// How many queries the user may have running or queued in the pool.
    pub(crate) pool_quota: Option<u64>,
    /// And in all pools together.
    pub(crate) total_quota: Option<u64>,
}

impl Placement {
    /// For the server's own work, which no access list or quota holds back.
    pub fn of_server(pool: &str, user: &str) -> Self {
        Self { pool: pool.to_owned(), user: user.to_owned(), pool_quota: None, total_quota: None }
    }
}

#[derive(Debug, Default)]
pub struct Pools {
    allocations: Option<Allocations>,
    site: Site,
    /// Without either file, Impala's bounds on the queue do not apply.
    is_configured: bool,
}

impl Pools {
    pub fn parse(allocations: Option<&str>, site: Option<&str>) -> Result<Self, ConfigError> {
        Ok(Self {
            is_configured: allocations.is_some() || site.is_some(),
            allocations: allocations
                .map(Allocations::parse)
                .transpose()
                .map_err(ConfigError::Allocations)?,
            site: site.map(Site::parse).transpose().map_err(ConfigError::Site)?.unwrap_or_default(),
        })
    }

    /// Those that the allocation file declares, and that hold no other.
    pub fn names(&self) -> Vec<&str> {
        self.allocations.as_ref().map_or(vec![DEFAULT_POOL], |file| file.leaves().collect())
    }

    /// `requested` is REQUEST_POOL, and may be empty. The error is why the user has no pool.
    pub fn place(&self, user: &User, requested: &str) -> Result<Placement, String> {
        let Some(allocations) = &self.allocations else {
            let (pool, user) = (DEFAULT_POOL.to_owned(), user.name.clone());
            return Ok(Placement { pool, user, pool_quota: None, total_quota: None });
        };
        let name = &user.name;
        let pool = placement::place(allocations, user, requested).ok_or_else(|| {
            format!(
                "No mapping found for request from user '{name}' with requested pool '{requested}'"
            )
        })?;
        if !allocations.admits(&pool, user) {
            return Err(format!(
                "Request from user '{name}' with requested pool '{requested}' denied access to assigned pool '{pool}'"
            ));
        }
        let [pool_quota, total_quota] =
            [&*pool, allocations::ROOT].map(|queue| allocations.quota(queue, user));
        Ok(Placement { pool, user: name.clone(), pool_quota, total_quota })
    }

    /// Of the executor `groups` that exist: those that the pool runs on, and those it may borrow.
    ///
    /// As in Impala, a group belongs to the pool that its name begins with. A pool that has no group
    /// runs on those that belong to none.
    pub fn groups_for<'a>(&self, pool: &str, groups: &[&'a str]) -> [Vec<&'a str>; 2] {
        let mut pools = self.names();
        pools.push(pool);
        let owner = |group: &str| {
            if group == DEFAULT_GROUP {
                return None;
            }
            let owners = pools.iter().filter(|pool| is_named_after(group, pool));
            owners.max_by_key(|pool| pool.len()).copied()
        };
        let wanted = groups.iter().any(|group| owner(group) == Some(pool)).then_some(pool);
        let (own, mut others): (_, Vec<_>) =
            groups.iter().partition(|group| owner(group) == wanted);
        if !self
            .site
            .text(site::BORROWS, pool)
            .is_some_and(|text| text.eq_ignore_ascii_case("true"))
        {
            others.clear();
        }
        [own, others]
    }

    pub fn limits(&self, pool: &str, executors: u64) -> Limits {
        let number = |key| self.site.number(key, pool);
        // A negative limit is none.
        let limit = |key| number(key).filter(|limit| *limit >= 0.0).map(|limit| limit as u64);
        let positive = |key| limit(key).filter(|limit| *limit > 0);
        let scaled = |key| {
            number(key)
                .filter(|each| *each > 0.0)
                .map(|each| (each * executors as f64).ceil() as u64)
        };
        let of_cluster = self.allocations.as_ref().and_then(|file| file.max_bytes(pool));
        Limits {
            max_running: scaled(site::RUNNING_MULTIPLE).or(limit(site::RUNNING)),
            max_queued: scaled(site::QUEUED_MULTIPLE)
                .or(number(site::QUEUED).map(|count| count as u64))
                .or(self.is_configured.then_some(200)),
            max_bytes: scaled(site::MEMORY_MULTIPLE).or(of_cluster).map(|bytes| bytes / executors),
            queue_timeout: self.is_configured.then(|| {
                Duration::from_millis(
                    number(site::QUEUE_TIMEOUT).map_or(60_000, |millis| millis as u64),
                )
            }),
            min_query_bytes: positive(site::MIN_QUERY_MEMORY).unwrap_or(0),
            max_query_bytes: positive(site::MAX_QUERY_MEMORY),
            clamps_mem_limit: self
                .site
                .text(site::CLAMP, pool)
                .is_none_or(|text| text.eq_ignore_ascii_case("true")),
            max_mt_dop: limit(site::MAX_MT_DOP).map(|threads| threads as usize),
            default_options: self
                .site
                .text(site::DEFAULT_OPTIONS, pool)
                .unwrap_or_default()
                .to_owned(),
        }
    }
}

/// `root.etl-1`, `root.etl`, `etl-1` and `etl` are all named after `root.etl`.
fn is_named_after(group: &str, pool: &str) -> bool {
    let [group, pool] = [group, pool].map(|name| name.strip_prefix("root.").unwrap_or(name));
    group.strip_prefix(pool).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

fn parse_document<'a>(xml: &'a str, root: &str) -> Result<Document<'a>, String> {
    if nests_too_deep(xml) {
        return Err(format!("elements nest more than {MAX_ELEMENT_DEPTH} deep"));
    }
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).map_err(|error| error.to_string())?;
    match document.root_element().tag_name().name() {
        found if found == root => Ok(document),
        found => Err(format!("expected the element <{root}>, but found <{found}>")),
    }
}

/// The parser recurses, and would overflow the stack. Tags within comments count too.
fn nests_too_deep(xml: &str) -> bool {
    let mut depth = 0_usize;
    xml.split('<').skip(1).any(|tag| {
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !tag.starts_with(['!', '?']) && !tag.contains("/>") {
            depth += 1;
        }
        depth > MAX_ELEMENT_DEPTH
    })
}

fn children<'a, 'x>(
    parent: Node<'a, 'x>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'x>> {
    parent.children().filter(move |child| child.has_tag_name(name))
}

/// All of it, though a comment may divide it.
fn text_of(element: Node) -> String {
    element.children().filter(Node::is_text).filter_map(|child| child.text()).collect()
}

fn problem(at: Node, message: impl std::fmt::Display) -> String {
    format!("line {}: {message}", at.document().text_pos_at(at.range().start).row)
}

fn number_in<T: FromStr>(element: Node) -> Result<T, String> {
    let text = text_of(element);
    text.trim()
        .parse()
        .map_err(|_| problem(element, format!("expected a number, but found '{}'", text.trim())))
}
