//! The rules that choose a query's pool. The first that gives one decides.

use roxmltree::Node;

use super::allocations::{Allocations, ROOT};
use super::{User, children, problem};

const DEFAULT_QUEUE: &str = "default";

#[derive(Debug)]
pub(super) struct Rule {
    choice: Choice,
    /// Whether it may give a pool that the file does not declare.
    creates: bool,
}

#[derive(Debug)]
enum Choice {
    Specified,
    User,
    PrimaryGroup,
    SecondaryGroup,
    /// The user's name, below the queue that the inner rule gives.
    UserBelow(Box<Rule>),
    Default(String),
    Reject,
}

impl Rule {
    pub fn parse_policy(policy: Option<Node>) -> Result<Vec<Self>, String> {
        match policy {
            Some(policy) => children(policy, "rule").map(Self::parse).collect(),
            None => Ok([Choice::Specified, Choice::User]
                .map(|choice| Self { choice, creates: true })
                .into()),
        }
    }

    fn parse(rule: Node) -> Result<Self, String> {
        let choice = match rule.attribute("name").unwrap_or_default() {
            "specified" => Choice::Specified,
            "user" => Choice::User,
            "primaryGroup" => Choice::PrimaryGroup,
            "secondaryGroupExistingQueue" => Choice::SecondaryGroup,
            "default" => {
                Choice::Default(under_root(rule.attribute("queue").unwrap_or(DEFAULT_QUEUE)))
            }
            "reject" => Choice::Reject,
            nested @ "nestedUserQueue" => {
                let inner = children(rule, "rule")
                    .next()
                    .filter(|inner| inner.attribute("name") != Some(nested));
                let inner = inner.ok_or_else(|| {
                    problem(rule, "nestedUserQueue needs a rule of another kind in it")
                })?;
                Choice::UserBelow(Box::new(Self::parse(inner)?))
            }
            other => return Err(problem(rule, format!("'{other}' is not a placement rule"))),
        };
        Ok(Self {
            choice,
            creates: rule.attribute("create").is_none_or(|text| text.eq_ignore_ascii_case("true")),
        })
    }

    fn choose(&self, file: &Allocations, user: &User, requested: &str) -> Option<String> {
        let mut of_groups = user.groups.iter().map(|group| below(ROOT, group));
        let pool = match &self.choice {
            Choice::Specified => {
                (!["", DEFAULT_QUEUE].contains(&requested)).then(|| under_root(requested))
            }
            Choice::User => Some(below(ROOT, &user.name)),
            Choice::PrimaryGroup => of_groups.next(),
            Choice::SecondaryGroup => of_groups.skip(1).find(|pool| file.declares(pool)),
            Choice::UserBelow(inner) => {
                let parent =
                    inner.choose(file, user, requested).filter(|parent| !file.is_leaf(parent));
                parent.map(|parent| below(&parent, &user.name))
            }
            Choice::Default(pool) => Some(pool.clone()),
            Choice::Reject => None,
        };
        pool.filter(|pool| self.creates || file.declares(pool))
    }
}

pub(super) fn place(file: &Allocations, user: &User, requested: &str) -> Option<String> {
    let mut rules = file.rules.iter().take_while(|rule| !matches!(rule.choice, Choice::Reject));
    rules.find_map(|rule| rule.choose(file, user, requested))
}

fn under_root(name: &str) -> String {
    if name.starts_with("root.") { name.to_owned() } else { format!("{ROOT}.{name}") }
}

fn below(parent: &str, name: &str) -> String {
    format!("{parent}.{}", name.trim().replace('.', "_dot_"))
}
