//! `fair-scheduler.xml`: the tree of queues, who may use each, and how much.

use std::collections::{BTreeMap, HashMap};

use roxmltree::Node;

use super::placement::Rule;
use super::{User, children, number_in, parse_document, problem, text_of};

pub(super) const ROOT: &str = "root";
const EVERYONE: &str = "*";

#[derive(Debug)]
pub(super) struct Allocations {
    /// By full name, as `root.a.b`.
    queues: BTreeMap<String, Queue>,
    default_max_bytes: Option<u64>,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Default)]
struct Queue {
    is_parent: bool,
    max_bytes: Option<u64>,
    /// Users, a space, and groups.
    submitters: Option<String>,
    user_quotas: HashMap<String, u64>,
    group_quotas: HashMap<String, u64>,
}

impl Allocations {
    pub fn parse(xml: &str) -> Result<Self, String> {
        let document = parse_document(xml, "allocations")?;
        let top = document.root_element();
        let mut allocations = Self {
            queues: BTreeMap::new(),
            default_max_bytes: children(top, "queueMaxResourcesDefault")
                .last()
                .map(memory_in)
                .transpose()?,
            rules: Rule::parse_policy(children(top, "queuePlacementPolicy").last())?,
        };
        for queue in queues_in(top) {
            let is_root =
                queue.attribute("name").is_some_and(|name| name.trim().eq_ignore_ascii_case(ROOT));
            allocations
                .add(queue, if is_root { ROOT.to_owned() } else { full_name(ROOT, queue)? })?;
        }
        Ok(allocations)
    }

    fn add(&mut self, element: Node, name: String) -> Result<(), String> {
        for child in queues_in(element) {
            self.add(child, full_name(&name, child)?)?;
        }
        let queue = Queue {
            is_parent: queues_in(element).next().is_some()
                || element.attribute("type") == Some("parent"),
            max_bytes: children(element, "maxResources").last().map(memory_in).transpose()?,
            submitters: children(element, "aclSubmitApps").last().map(text_of),
            user_quotas: quotas_in(element, "userQueryLimit", "user")?,
            group_quotas: quotas_in(element, "groupQueryLimit", "group")?,
        };
        match self.queues.insert(name.clone(), queue) {
            Some(_) => Err(problem(element, format!("the queue {name} is declared twice"))),
            None => Ok(()),
        }
    }

    pub fn leaves(&self) -> impl Iterator<Item = &str> {
        self.queues.keys().map(String::as_str).filter(|name| self.is_leaf(name))
    }

    pub fn declares(&self, name: &str) -> bool {
        self.queues.contains_key(name)
    }

    pub fn is_leaf(&self, name: &str) -> bool {
        self.queues.get(name).is_some_and(|queue| !queue.is_parent)
    }

    pub fn max_bytes(&self, name: &str) -> Option<u64> {
        self.queues.get(name).and_then(|queue| queue.max_bytes).or(self.default_max_bytes)
    }

    /// Whoever may use a queue may use those below it. Unless the root says otherwise, everyone may.
    pub fn admits(&self, name: &str, user: &User) -> bool {
        let mut lineage = std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0));
        lineage.any(|name| {
            match self.queues.get(name).and_then(|queue| queue.submitters.as_ref()) {
                Some(list) => is_listed(list, user),
                None => name == ROOT,
            }
        })
    }

    /// The user's own rule, or else the most generous of their groups', or else everyone's.
    pub fn quota(&self, name: &str, user: &User) -> Option<u64> {
        let Queue { user_quotas, group_quotas, .. } = self.queues.get(name)?;
        let of_groups = user.groups.iter().filter_map(|group| group_quotas.get(group)).max();
        user_quotas.get(&user.name).or(of_groups).or(user_quotas.get(EVERYONE)).copied()
    }
}

fn is_listed(list: &str, user: &User) -> bool {
    let (users, groups) = list.split_once(' ').unwrap_or((list, ""));
    [users, groups].iter().any(|part| part.trim() == EVERYONE)
        || names_in(users).any(|name| name == user.name)
        || names_in(groups).any(|name| user.groups.iter().any(|group| group == name))
}

fn names_in(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty())
}

/// `pool` is the older word.
fn queues_in<'a, 'x>(parent: Node<'a, 'x>) -> impl Iterator<Item = Node<'a, 'x>> {
    children(parent, "queue").chain(children(parent, "pool"))
}

fn full_name(parent: &str, queue: Node) -> Result<String, String> {
    match queue.attribute("name").unwrap_or_default().trim() {
        name if name.is_empty() || name.contains('.') => {
            Err(problem(queue, format!("a queue needs a name with no '.' in it, but has '{name}'")))
        }
        name => Ok(format!("{parent}.{name}")),
    }
}

/// Of `50000 mb, 0 vcores`, in either order.
fn memory_in(element: Node) -> Result<u64, String> {
    let text = text_of(element).to_lowercase();
    let megabytes = text.split_once("mb").and_then(|(before, _)| {
        before.split([',', ' ']).rfind(|word| !word.trim().is_empty())?.trim().parse::<f64>().ok()
    });
    let bytes =
        megabytes.filter(|count| *count >= 0.0).map(|count| (count * f64::from(1 << 20)) as u64);
    bytes.ok_or_else(|| {
        problem(
            element,
            format!("expected resources such as '50000 mb, 0 vcores', but found '{}'", text.trim()),
        )
    })
}

fn quotas_in(
    queue: Node,
    rule_tag: &'static str,
    name_tag: &'static str,
) -> Result<HashMap<String, u64>, String> {
    let mut quotas = HashMap::new();
    for rule in children(queue, rule_tag) {
        let count = children(rule, "totalCount").next();
        let count = number_in(
            count.ok_or_else(|| problem(rule, format!("{rule_tag} has no totalCount")))?,
        )?;
        for name in children(rule, name_tag).map(|name| text_of(name).trim().to_owned()) {
            if quotas.insert(name.clone(), count).is_some() {
                return Err(problem(
                    rule,
                    format!("the {name_tag} '{name}' has two limits in one queue"),
                ));
            }
        }
    }
    Ok(quotas)
}
