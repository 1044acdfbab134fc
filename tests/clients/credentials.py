"""A throwaway certificate authority and LDAP directory, on loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stores import free_address, listens, process, wait_for

BASE = "dc=nyala,dc=test"
PEOPLE, GROUPS = f"ou=people,{BASE}", f"ou=groups,{BASE}"
MEMBERS = {"admins": ["root"], "analysts": ["ada"]}
USERS = ["root", "ada", "bob", "hue", "mallory"]


def password_of(user: str) -> str:
    return f"{user}'s pass:wörd"


def login_of(user: str) -> tuple[str, str]:
    return user, password_of(user)


@dataclass(frozen=True)
class Certificates:
    authority: Path
    certificate: Path
    key: Path

    @property
    def flags(self) -> list[str]:
        return [
            f"--ssl-server-certificate={self.certificate}",
            f"--ssl-private-key={self.key}",
            f"--ssl-client-ca-certificate={self.authority}",
        ]


def make_certificates(folder: Path) -> Certificates:
    folder.mkdir(exist_ok=True)

    def make(name: str, *flags: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("authority", "-addext", "keyUsage=keyCertSign")
    make(
        "server",
        *("-CA", "authority.pem", "-CAkey", "authority.key"),
        *("-addext", "basicConstraints=CA:FALSE"),
        *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
    )
    return Certificates(folder / "authority.pem", folder / "server.pem", folder / "server.key")


def entries() -> Iterator[str]:
    yield f"dn: {BASE}\nobjectClass: domain\ndc: nyala"
    for unit in ("people", "groups"):
        yield f"dn: ou={unit},{BASE}\nobjectClass: organizationalUnit\nou: {unit}"
    for user in USERS:
        yield (
            f"dn: uid={user},{PEOPLE}\nobjectClass: inetOrgPerson\nuid: {user}\ncn: {user}\n"
            f"sn: {user}\nuserPassword: {password_of(user)}"
        )
    for group, users in MEMBERS.items():
        members = "\n".join(f"member: uid={user},{PEOPLE}" for user in users)
        yield f"dn: cn={group},{GROUPS}\nobjectClass: groupOfNames\ncn: {group}\n{members}"


@contextmanager
def directory(folder: Path, tls: Certificates) -> Iterator[tuple[str, str]]:
    """Debian's slapd. Gives its ldaps:// and its ldap:// URI."""
    (folder / "entries").mkdir()
    settings, ldif = folder / "slapd.conf", folder / "entries.ldif"
    schemas = (
        f"include /etc/ldap/schema/{name}.schema" for name in ("core", "cosine", "inetorgperson")
    )
    # Like Active Directory, it takes a name without a password for an anonymous bind.
    settings.write_text(
        "\n".join(schemas)
        + f"""
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile {tls.certificate}
TLSCertificateKeyFile {tls.key}
database mdb
suffix {BASE}
directory {folder}/entries
"""
    )
    ldif.write_text("\n\n".join(entries()) + "\n", encoding="utf-8")
    subprocess.run(
        ["/usr/sbin/slapadd", "-f", settings, "-l", ldif], check=True, capture_output=True
    )
    addresses = free_address(), free_address()
    uris = f"ldaps://{addresses[0]}", f"ldap://{addresses[1]}"
    command = ["/usr/sbin/slapd", "-d", "0", "-f", str(settings), "-h", " ".join(uris)]
    with process(command, folder / "slapd.log"):
        wait_for("slapd", lambda: all(map(listens, addresses)))
        yield uris
