//! Locations: the URLs of folders and files.
//!
//! As in Hadoop, what follows the scheme is the path exactly as it is, with no escapes to decode:
//! `file:///my data/city=a%2Fb` names a folder with a percent sign in its name.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use crate::stores::default_file_system;
use crate::{Error, Result};

const LOCAL: &str = "file://";

/// The store that a URL is in, with its scheme and authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place<'a> {
    Local,
    Hdfs(&'a str),
    S3(&'a str),
}

impl<'a> Place<'a> {
    pub fn of(url: &'a str) -> Result<Self> {
        let malformed = || invalid(url, "it does not begin SCHEME://");
        let (scheme, rest) = url.split_once("://").ok_or_else(malformed)?;
        let root = &url[..url.len() - rest.len() + rest.find('/').unwrap_or(rest.len())];
        match scheme {
            "file" => Ok(Self::Local),
            "hdfs" | "viewfs" => Ok(Self::Hdfs(root)),
            "s3" | "s3a" | "s3n" => Ok(Self::S3(root)),
            _ => Err(unsupported(url, scheme)),
        }
    }
}

pub(crate) fn is_local(url: &str) -> bool {
    url.starts_with(LOCAL)
}

/// The URL for a plain or relative path, or for any spelling of a URL. It has no slash at its end.
pub fn normalize_location(location: &str) -> Result<String> {
    let (root, path) = match split_scheme(location) {
        None if location.starts_with("~/") => {
            return Err(invalid(location, "only a shell expands ~; write the whole path"));
        }
        None => (LOCAL.to_owned(), location),
        Some((scheme, rest)) => split_root(location, &scheme.to_ascii_lowercase(), rest)?,
    };
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).map_err(|error| invalid(location, error))?.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    match (plain.to_str(), Place::of(&root)?) {
        (None, _) => Err(invalid(location, "its path is not UTF-8")),
        (Some("/"), Place::S3(_)) => Ok(root),
        (Some("/"), _) => Err(invalid(location, "it is the root folder")),
        (Some(path), _) if path.contains(|letter: char| letter.is_ascii_control()) => {
            Err(invalid(location, "it has a control character"))
        }
        (Some(path), _) => Ok(format!("{root}{path}")),
    }
}

/// As [`normalize_location`], but a path from the root is in Hadoop's default file system.
pub fn normalize_hadoop_location(location: &str) -> Result<String> {
    match default_file_system().map_err(|problem| invalid(location, problem))? {
        Some(root) if location.starts_with('/') => normalize_location(&format!("{root}{location}")),
        _ => normalize_location(location),
    }
}

/// The scheme and authority, and the path. `rest` is what follows the scheme's colon.
fn split_root<'a>(location: &str, scheme: &str, rest: &'a str) -> Result<(String, &'a str)> {
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash)),
        None => ("", rest),
    };
    let root = format!("{scheme}://{authority}");
    let root = match (Place::of(&root).map_err(|_| unsupported(location, scheme))?, authority) {
        (Place::Local, "" | "localhost") => LOCAL.to_owned(),
        (Place::Local, _) => return Err(invalid(location, "a file: URL begins file:///")),
        _ if authority.contains('@') => {
            return Err(invalid(&format!("{scheme}://…@…{path}"), "it must not hold credentials"));
        }
        (Place::S3(_), "") => return Err(invalid(location, "it names no bucket")),
        (Place::Hdfs(_), "") => {
            let default = default_file_system().map_err(|problem| invalid(location, problem))?;
            let default = default.filter(|default| default.starts_with(&root));
            let unknown = || invalid(location, "it names no NameNode, and nor does fs.defaultFS");
            default.ok_or_else(unknown)?.to_owned()
        }
        _ => root,
    };
    Ok((root, path))
}

pub(crate) fn local_path(url: &str) -> Result<&Path> {
    let path = url.strip_prefix(LOCAL).filter(|path| path.starts_with('/'));
    path.map(Path::new).ok_or_else(|| invalid(url, "it does not begin file:///"))
}

/// For comparing, since three schemes name the same files on S3.
pub(crate) fn one_spelling(url: &str) -> Cow<'_, str> {
    let rest = url.strip_prefix("s3:").or(url.strip_prefix("s3n:"));
    rest.map_or(url.into(), |rest| format!("s3a:{rest}").into())
}

/// What follows the scheme and authority.
pub(crate) fn path_in_store(url: &str) -> &str {
    &url[ancestors(url).last().map_or(0, str::len)..]
}

pub(crate) fn check_listable(location: &str) -> Result<()> {
    // S3 lists in XML, which reads these as line ends.
    match matches!(Place::of(location)?, Place::S3(_)) && location.contains(['\u{85}', '\u{2028}'])
    {
        true => Err(invalid(location, "S3 cannot list a name with U+0085 or U+2028")),
        false => Ok(()),
    }
}

/// The last part of the URL's path.
pub(crate) fn base_name(url: &str) -> &str {
    url.rsplit_once('/').map_or(url, |(_, name)| name)
}

/// The URL itself, and then the folders around it.
pub(crate) fn ancestors(url: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(url), |url| parent(url))
}

/// `None` for a store's root.
pub(crate) fn parent(url: &str) -> Option<&str> {
    url.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| parent.contains("://"))
}

/// Whether `url` is `folder` or lies below it.
pub fn is_within(url: &str, folder: &str) -> bool {
    url.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn split_scheme(location: &str) -> Option<(&str, &str)> {
    location.split_once(':').filter(|(scheme, rest)| {
        rest.starts_with('/')
            && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    })
}

fn unsupported(location: &str, scheme: &str) -> Error {
    Error::UnsupportedScheme { location: location.to_owned(), scheme: scheme.to_owned() }
}

pub(crate) fn invalid(location: &str, problem: impl ToString) -> Error {
    Error::InvalidLocation { location: location.to_owned(), problem: problem.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_url() {
        let path = "/my data/k=a%2Fb";
        let spellings = ["", "file:", "file://", "FILE://localhost", "/x/..//."];
        for spelling in spellings.map(|start| format!("{start}{path}/")) {
            let url = normalize_location(&spelling).unwrap();
            assert_eq!(url, "file:///my data/k=a%2Fb", "{spelling}");
            assert_eq!(local_path(&url).unwrap(), Path::new(path));
        }
    }

    #[test]
    fn a_relative_path_starts_from_the_working_folder() {
        let here = std::env::current_dir().unwrap();
        assert_eq!(local_path(&normalize_location("a:b/c").unwrap()).unwrap(), here.join("a:b/c"));
    }

    #[test]
    fn a_remote_url_keeps_its_authority() {
        let cases = [
            ("HDFS://Name:8020//a/./b/../k=%2F/", "hdfs://Name:8020/a/k=%2F"),
            ("s3a://bucket/a b/", "s3a://bucket/a b"),
            ("s3://bucket", "s3://bucket"),
        ];
        for (spelling, url) in cases {
            assert_eq!(normalize_location(spelling).unwrap(), url);
        }
        assert_eq!(Place::of("s3a://bucket/t").unwrap(), Place::S3("s3a://bucket"));
        assert!(ancestors("s3a://bucket/t/p").eq([
            "s3a://bucket/t/p",
            "s3a://bucket/t",
            "s3a://bucket"
        ]));
    }

    #[test]
    fn what_cannot_be_a_folder_is_refused() {
        let error = |location| normalize_location(location).unwrap_err().to_string();
        assert!(error("abfs://box/t").contains("abfs: locations are not supported"));
        assert!(!error("s3a://key:secret@bucket/t").contains("secret"));
        for location in ["", "/", "/a/..", "file://host/t", "/line\nbreak", "s3a:///t", "hdfs://n/"]
        {
            let refused = normalize_location(location);
            assert!(matches!(refused, Err(Error::InvalidLocation { .. })), "{location}");
        }
    }
}
