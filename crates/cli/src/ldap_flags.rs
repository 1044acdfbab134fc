//! The flags for an LDAP directory. Doc comments here are the text of `--help`.

use std::path::PathBuf;

use clap::Args;
use nyala_server::{Ldap, UserLookup, tls};

use crate::switch::Switch;

#[derive(Debug, Args)]
#[command(next_help_heading = "LDAP")]
pub struct LdapFlags {
    /// Check passwords in the directory
    #[arg(long, env = "NYALA_ENABLE_LDAP_AUTH", switch = false)]
    enable_ldap_auth: bool,
    /// ldaps://HOST[:PORT] or ldap://HOST[:PORT]
    #[arg(long, env = "NYALA_LDAP_URI", value_name = "URI")]
    ldap_uri: Option<String>,
    /// Use StartTLS with ldap://
    #[arg(long, env = "NYALA_LDAP_TLS", switch = false)]
    ldap_tls: bool,
    /// The authority that has signed the directory's certificate [default: the system's]
    #[arg(long, env = "NYALA_LDAP_CA_CERTIFICATE", value_name = "FILE")]
    ldap_ca_certificate: Option<PathBuf>,
    /// A user's entry, such as uid=#UID,ou=people,dc=example,dc=com or #UID@example.com
    #[arg(long, env = "NYALA_LDAP_BIND_PATTERN", value_name = "PATTERN")]
    ldap_bind_pattern: Option<String>,
    /// Or where to search for it
    #[arg(long, env = "NYALA_LDAP_USER_SEARCH_BASEDN", value_name = "DN")]
    ldap_user_search_basedn: Option<String>,
    /// And how; {0} is the user's name [default: (uid={0})]
    #[arg(long, env = "NYALA_LDAP_USER_FILTER", value_name = "FILTER")]
    ldap_user_filter: Option<String>,
    /// Where to search for a user's groups [default: they are the operating system's]
    #[arg(long, env = "NYALA_LDAP_GROUP_SEARCH_BASEDN", value_name = "DN")]
    ldap_group_search_basedn: Option<String>,
    /// And how; {0} is the user's name, and {1} their entry
    #[arg(
        long,
        env = "NYALA_LDAP_MEMBERSHIP_FILTER",
        value_name = "FILTER",
        default_value = "(|(member={1})(uniqueMember={1})(memberUid={0}))"
    )]
    ldap_membership_filter: String,
    /// Who searches [default: anonymous]
    #[arg(long, env = "NYALA_LDAP_BIND_DN", value_name = "DN")]
    ldap_bind_dn: Option<String>,
    /// A file with their password
    #[arg(long, env = "NYALA_LDAP_BIND_PASSWORD_FILE", value_name = "FILE")]
    ldap_bind_password_file: Option<PathBuf>,
}

impl LdapFlags {
    pub fn directory(&self, allows_clear_text: bool) -> Result<Option<Ldap>, String> {
        let uri = match (self.enable_ldap_auth, &self.ldap_uri) {
            (false, _) => return Ok(None),
            (true, Some(uri)) if uri.starts_with("ldap://") || uri.starts_with("ldaps://") => {
                uri.clone()
            }
            (true, _) => {
                return Err(
                    "--enable-ldap-auth needs --ldap-uri=ldaps://HOST or ldap://HOST".into()
                );
            }
        };
        if uri.starts_with("ldap://") && !self.ldap_tls && !allows_clear_text {
            return Err(
                "LDAP needs ldaps:// or --ldap-tls, or else --ldap-passwords-in-clear-ok".into()
            );
        }
        Ok(Some(Ldap {
            starts_tls: self.ldap_tls && uri.starts_with("ldap://"),
            uri,
            tls: tls::client_config(self.ldap_ca_certificate.as_deref())?,
            users: self.users()?,
            groups: self
                .ldap_group_search_basedn
                .clone()
                .map(|base| (base, self.ldap_membership_filter.clone())),
            searcher: self.searcher()?,
        }))
    }

    /// Without a place for the name, one person's password would let anyone in as anyone.
    fn users(&self) -> Result<UserLookup, &'static str> {
        match (
            &self.ldap_bind_pattern,
            &self.ldap_user_search_basedn,
            self.ldap_user_filter.as_deref(),
        ) {
            (Some(pattern), None, None) if pattern.contains("#UID") => {
                Ok(UserLookup::Pattern(pattern.clone()))
            }
            (None, Some(base), filter) if filter.is_none_or(|filter| filter.contains("{0}")) => {
                Ok(UserLookup::Search(base.clone(), filter.unwrap_or("(uid={0})").to_owned()))
            }
            _ => Err(
                "LDAP needs either --ldap-bind-pattern with #UID in it, or --ldap-user-search-basedn \
                      and perhaps --ldap-user-filter with {0} in it",
            ),
        }
    }

    fn searcher(&self) -> Result<Option<(String, String)>, String> {
        match (&self.ldap_bind_dn, &self.ldap_bind_password_file) {
            (None, None) => Ok(None),
            (Some(name), Some(path)) => {
                let text = std::fs::read_to_string(path);
                let text =
                    text.map_err(|error| format!("Could not read '{}': {error}", path.display()))?;
                Ok(Some((
                    name.clone(),
                    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned(),
                )))
            }
            _ => Err("Give both --ldap-bind-dn and --ldap-bind-password-file".into()),
        }
    }
}
