//! Who is asking, and who may do everything.

/// The server has checked it, or has no authentication.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub user: String,
    /// The primary one first. `None` leaves them to the operating system, for pools alone.
    pub groups: Option<Vec<String>>,
    /// Who has logged in, if they act for the user.
    pub proxy: Option<String>,
    /// Its IP address.
    pub client: String,
    pub protocol: &'static str,
}

impl Identity {
    pub const MAX_NAME_BYTES: usize = 256;

    /// Of someone in this process.
    pub fn local(user: &str) -> Self {
        Self { user: user.to_owned(), protocol: "local", ..Self::default() }
    }

    pub(crate) fn groups(&self) -> &[String] {
        self.groups.as_deref().unwrap_or_default()
    }
}

/// They have every privilege, and need no grant.
#[derive(Clone, Debug, Default)]
pub struct Administrators {
    /// `*` is everyone.
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Administrators {
    pub(crate) fn include(&self, identity: &Identity) -> bool {
        self.users.iter().any(|user| user == "*" || *user == identity.user)
            || self.groups.iter().any(|group| identity.groups().contains(group))
    }
}

/// The primary one first. It may wait for a directory.
pub fn groups_in_operating_system(user: &str) -> Vec<String> {
    // Some of the system's libraries copy the name to the stack.
    let account = (user.len() <= Identity::MAX_NAME_BYTES).then(|| uzers::get_user_by_name(user));
    let Some(account) = account.flatten() else { return Vec::new() };
    let mut groups = account.groups().unwrap_or_default();
    groups.sort_by_key(|group| group.gid() != account.primary_group_id());
    groups.iter().map(|group| group.name().to_string_lossy().into_owned()).collect()
}
