//! The flags for TLS, logins and privileges. Doc comments here are the text of `--help`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;
use nyala_engine::{Administrators, ClusterTls};
use nyala_server::{Delegations, PasswordFile, Proxies, Security, tls};

use crate::error::{Error, Result};
use crate::ldap_flags::LdapFlags;
use crate::switch::Switch;

/// An alias, so that clap takes a list as one value.
type Names = Vec<String>;

#[derive(Debug, Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// A PEM certificate, with its chain, for TLS on every port
    #[arg(long, env = "NYALA_SSL_SERVER_CERTIFICATE", value_name = "FILE")]
    ssl_server_certificate: Option<PathBuf>,
    /// Its PEM key, not encrypted
    #[arg(long, env = "NYALA_SSL_PRIVATE_KEY", value_name = "FILE")]
    ssl_private_key: Option<PathBuf>,
    /// The authority that has signed the other nodes' certificates [default: the system's]
    #[arg(long, env = "NYALA_SSL_CLIENT_CA_CERTIFICATE", value_name = "FILE")]
    ssl_client_ca_certificate: Option<PathBuf>,
    /// Users and their bcrypt hashes, as `htpasswd -B` writes them
    #[arg(long, env = "NYALA_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Take clients' Kerberos tickets, for the principals in --keytab-file
    #[arg(long, env = "NYALA_ENABLE_KERBEROS_AUTH", switch = false)]
    enable_kerberos_auth: bool,
    /// The realms of those clients, separated by commas [default: that of --principal]
    #[arg(long, env = "NYALA_TRUSTED_REALMS", value_name = "REALMS", value_parser = names)]
    trusted_realms: Option<Names>,
    /// Users who have every privilege, separated by commas; * is everyone who logs in
    #[arg(long, env = "NYALA_ADMIN_USERS", value_name = "NAMES", value_parser = names)]
    admin_users: Option<Names>,
    /// And groups
    #[arg(long, env = "NYALA_ADMIN_GROUPS", value_name = "NAMES", value_parser = names)]
    admin_groups: Option<Names>,
    /// Who may act for which users, such as hue=*;gateway=ada,bob
    #[arg(long, env = "NYALA_AUTHORIZED_PROXY_USER_CONFIG", value_name = "LIST")]
    authorized_proxy_user_config: Option<Delegations>,
    /// And for the members of which groups
    #[arg(long, env = "NYALA_AUTHORIZED_PROXY_GROUP_CONFIG", value_name = "LIST")]
    authorized_proxy_group_config: Option<Delegations>,
    /// Listen beyond loopback without authentication: whoever connects can read this user's files
    #[arg(long, env = "NYALA_ALLOW_UNAUTHENTICATED", switch = false)]
    allow_unauthenticated: bool,
    /// Let passwords leave this machine without TLS, from clients or to LDAP
    #[arg(long, env = "NYALA_LDAP_PASSWORDS_IN_CLEAR_OK", switch = false)]
    ldap_passwords_in_clear_ok: bool,
    /// Further names by which browsers may reach a server without authentication
    #[arg(long, env = "NYALA_WEB_HOSTS", value_name = "NAMES", value_parser = names)]
    web_hosts: Option<Names>,
    #[command(flatten)]
    ldap: LdapFlags,
}

fn names(list: &str) -> Result<Names, std::convert::Infallible> {
    Ok(list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

fn refuse<T>(reason: &str) -> Result<T> {
    Err(Error::Flags(reason.to_owned()))
}

impl SecurityFlags {
    /// `clients` is the address at which there are any. Kerberos must have logged in.
    pub fn security(&self, clients: Option<IpAddr>, host_name: Option<&str>) -> Result<Security> {
        let own_names =
            host_name.map(str::to_owned).into_iter().chain(sysinfo::System::host_name().ok());
        let security = Security {
            tls: match (&self.ssl_server_certificate, &self.ssl_private_key) {
                (Some(certificate), Some(key)) => {
                    Some(tls::server_config(certificate, key).map_err(Error::Flags)?)
                }
                (None, None) => None,
                _ => return refuse("Give both --ssl-server-certificate and --ssl-private-key"),
            },
            password_file: self
                .password_file
                .as_deref()
                .map(PasswordFile::open)
                .transpose()
                .map_err(Error::Flags)?,
            ldap: self.ldap.directory(self.ldap_passwords_in_clear_ok).map_err(Error::Flags)?,
            realms: self.realms()?,
            proxies: Proxies {
                of_users: self.authorized_proxy_user_config.clone().unwrap_or_default(),
                of_groups: self.authorized_proxy_group_config.clone().unwrap_or_default(),
            },
            host_names: own_names.chain(self.web_hosts.clone().unwrap_or_default()).collect(),
        };
        clients.map_or(Ok(()), |bind| self.check(&security, bind)).map(|()| security)
    }

    fn check(&self, security: &Security, bind: IpAddr) -> Result<()> {
        let is_exposed = !bind.is_loopback();
        match (security.authenticates(), self.administrators().is_some()) {
            (false, _) if is_exposed && !self.allow_unauthenticated => refuse(
                "Beyond loopback, a server needs --password-file, --enable-ldap-auth or \
                 --enable-kerberos-auth. To let in whoever can connect, give --allow-unauthenticated",
            ),
            (false, true) => refuse(
                "Administrators need authentication: without it, anyone can claim their names",
            ),
            (true, false) => refuse(
                "With authentication, users have only the privileges that they are granted. Name who \
                 grants them with --admin-users or --admin-groups. --admin-users='*' is everyone",
            ),
            _ if is_exposed
                && security.takes_passwords()
                && security.tls.is_none()
                && !self.ldap_passwords_in_clear_ok =>
            {
                refuse(
                    "Beyond loopback, passwords need --ssl-server-certificate, or else --ldap-passwords-in-clear-ok",
                )
            }
            _ => Ok(()),
        }
    }

    fn realms(&self) -> Result<Vec<String>> {
        if !self.enable_kerberos_auth {
            return Ok(Vec::new());
        }
        nyala_kerberos::check_available()?;
        let Some(keytab) = nyala_kerberos::keytab() else {
            return refuse("--enable-kerberos-auth needs --principal and --keytab-file");
        };
        match (
            self.trusted_realms.clone().filter(|it| !it.is_empty()),
            keytab.principal.rsplit_once('@'),
        ) {
            (Some(realms), _) => Ok(realms),
            (None, Some((_, realm))) => Ok(vec![realm.to_owned()]),
            (None, None) => {
                refuse("--enable-kerberos-auth needs a realm in --principal, or --trusted-realms")
            }
        }
    }

    pub fn administrators(&self) -> Option<Administrators> {
        let [users, groups] =
            [&self.admin_users, &self.admin_groups].map(|it| it.clone().unwrap_or_default());
        (users.len() + groups.len() > 0).then_some(Administrators { users, groups })
    }

    pub fn between_nodes(&self, security: &Security) -> Result<Option<ClusterTls>> {
        let Some(server) = security.tls.clone() else { return Ok(None) };
        let client =
            tls::client_config(self.ssl_client_ca_certificate.as_deref()).map_err(Error::Flags)?;
        Ok(Some(ClusterTls { server, client }))
    }
}
