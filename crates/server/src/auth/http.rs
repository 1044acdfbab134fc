//! Authentication over HTTP, and the refusal of what another site makes a browser send.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use cookie::{Cookie, SameSite};
use hmac::Mac;

use super::{Gate, Login, Refusal};
use crate::port::KeepOpen;

/// Impala's name for it, which its clients keep.
const COOKIE_NAME: &str = "impala.auth";
const COOKIE_SECONDS: i64 = 3600;

type Headers = Vec<(HeaderName, String)>;

fn text(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    text(headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"))
}

/// The scheme in lower case, and what follows it.
pub(crate) fn authorization(header: &str) -> (String, &str) {
    let (scheme, rest) = header.split_once(' ').unwrap_or((header, ""));
    (scheme.to_ascii_lowercase(), rest.trim())
}

impl Gate {
    pub async fn by_basic(&self, stranger: Login, encoded: &str) -> Result<Login, Refusal> {
        // Flight's clients leave out the padding.
        let decoded = base64::prelude::BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('='));
        let decoded = decoded.map_err(|_| Refusal::WrongPassword)?;
        let decoded = String::from_utf8_lossy(&decoded);
        let (user, password) = decoded.split_once(':').ok_or(Refusal::WrongPassword)?;
        self.by_password(stranger, user, password).await
    }

    /// Also gives the headers for the response. Only a ticket earns a cookie: it cannot be sent twice.
    async fn by_headers(
        &self,
        stranger: Login,
        headers: &HeaderMap,
    ) -> Result<(Login, Headers), Refusal> {
        let (scheme, credentials) = authorization(text(headers, AUTHORIZATION).unwrap_or_default());
        let login = match (scheme.as_str(), self.user_in_cookie(headers)) {
            ("basic", _) => self.by_basic(stranger, credentials).await?,
            ("negotiate", _) if self.security.authenticates() => {
                let token = BASE64_STANDARD.decode(credentials).unwrap_or_default();
                let (login, accepted) = self.by_ticket(stranger, token).await?;
                let proof = format!("Negotiate {}", BASE64_STANDARD.encode(accepted.proof));
                let cookie = self.cookie_for(&login.user);
                return Ok((
                    login,
                    vec![(SET_COOKIE, cookie), (WWW_AUTHENTICATE, proof.trim_end().to_owned())],
                ));
            }
            (_, Some(user)) => Login { user, ..stranger },
            _ => self.without_credentials(stranger)?,
        };
        Ok((login, Vec::new()))
    }

    fn cookie_for(&self, user: &str) -> String {
        let expiry = chrono::Utc::now().timestamp() + COOKIE_SECONDS;
        let claim = format!("{expiry}.{}", BASE64_URL_SAFE_NO_PAD.encode(user));
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(self.signature(&[&claim]).finalize().into_bytes());
        let cookie = Cookie::build((COOKIE_NAME, format!("{claim}.{signature}"))).path("/");
        cookie
            .http_only(true)
            .same_site(SameSite::Strict)
            .secure(self.security.tls.is_some())
            .to_string()
    }

    fn user_in_cookie(&self, headers: &HeaderMap) -> Option<String> {
        let cookies = Cookie::split_parse(text(headers, COOKIE)?).flatten();
        cookies.filter(|cookie| cookie.name() == COOKIE_NAME).find_map(|cookie| {
            let (claim, signature) = cookie.value().rsplit_once('.')?;
            self.signature(&[claim])
                .verify_slice(&BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?)
                .ok()?;
            let (expiry, user) = claim.split_once('.')?;
            let user = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(user).ok()?).ok()?;
            (expiry.parse::<i64>().ok()? > chrono::Utc::now().timestamp()).then_some(user)
        })
    }

    /// Why a request looks as if another site had made a browser send it.
    fn forgery_in(&self, request: &Request) -> Option<String> {
        let (headers, origin) = (request.headers(), text(request.headers(), ORIGIN));
        let host = text(headers, HOST).unwrap_or_default();
        let is_foreign = match text(headers, "sec-fetch-site") {
            Some(site) => !matches!(site, "same-origin" | "none"),
            None => origin
                .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, it)| it != host)),
        };
        if is_foreign
            && (request.method() != Method::GET || request.uri().path() == "/cancel_query")
        {
            return Some("A page of another site may not make this request".to_owned());
        }
        // A site can point its own name at this machine, and is then its origin. It has no password.
        let is_for_programs = ["/admission", "/backends", "/query_profile_plain_text"]
            .contains(&request.uri().path());
        let is_exposed = !self.security.authenticates()
            && (origin.is_some()
                || is_browser(headers)
                || self.bind.is_loopback() && !is_for_programs);
        (is_exposed && !host.is_empty() && !self.is_own_name(host))
            .then(|| format!("This server is not known as {host}. Add the name to --web-hosts"))
    }

    fn is_own_name(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self
                .security
                .host_names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|own| own.eq_ignore_ascii_case(name))
    }

    fn challenges(&self) -> Headers {
        let negotiate = (!self.security.realms.is_empty()).then_some("Negotiate");
        let basic =
            self.security.takes_passwords().then_some(r#"Basic realm="nyala", charset="UTF-8""#);
        negotiate.into_iter().chain(basic).map(|it| (WWW_AUTHENTICATE, it.to_owned())).collect()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Anonymous | Self::WrongPassword | Self::Ticket(_) => StatusCode::UNAUTHORIZED,
            Self::TooManyFailures => StatusCode::TOO_MANY_REQUESTS,
            Self::NotAProxy { .. } | Self::LongName => StatusCode::FORBIDDEN,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}

/// A layer that gives each request its [`Login`], before its body is read.
pub(crate) async fn admit(
    State((gate, protocol)): State<(Arc<Gate>, &'static str)>,
    Extension(address): Extension<IpAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    if let Some(reason) = gate.forgery_in(&request) {
        return (StatusCode::FORBIDDEN, reason).into_response();
    }
    let (mut response, headers) =
        match gate.by_headers(Login::nameless(address, protocol), request.headers()).await {
            Ok((login, headers)) => {
                request.extensions_mut().insert(login);
                ((Extension(KeepOpen), next.run(request).await).into_response(), headers)
            }
            Err(refusal) => (refusal.into_response(), gate.challenges()),
        };
    for (name, value) in headers {
        response.headers_mut().append(name, HeaderValue::try_from(value).expect("it is ASCII"));
    }
    response
}
