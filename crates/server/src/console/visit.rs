//! One request for a page: who makes it, what it asks for, and how it is answered.

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::{Extension, Json};
use nyala_engine::{Access, Engine, Error, Identity};
use serde::Serialize;

use crate::auth::http::is_browser;
use crate::auth::{Gate, Login};

const SECTIONS: [(&str, &str); 10] = [
    ("Queries", "/queries"),
    ("Workload", "/workload"),
    ("Pools", "/admission"),
    ("Nodes", "/backends"),
    ("Sessions", "/sessions"),
    ("Tables", "/tables"),
    ("Views", "/views"),
    ("Loads", "/loads"),
    ("Audit", "/audit"),
    ("SQL", "/editor"),
];

pub(super) struct Visit {
    pub engine: Arc<Engine>,
    pub identity: Identity,
    pub access: Access,
    parameters: HashMap<String, String>,
    pub is_from_browser: bool,
    path: String,
    is_logged_in: bool,
}

pub(super) enum Problem {
    Engine(Error),
    BadRequest(String),
    NotFound(String),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    section: &'a str,
    sections: Vec<(&'a str, &'a str)>,
    user: Option<&'a str>,
    content: String,
}

#[derive(Template)]
#[template(
    source = r#"<h1>{{ status }}</h1><p class="notice bad" role="alert">{{ message }}</p>"#,
    ext = "html"
)]
struct ProblemPage {
    status: StatusCode,
    message: String,
}

impl FromRequestParts<Arc<Gate>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, gate: &Arc<Gate>) -> Result<Self, Response> {
        let Extension(login) = Extension::<Login>::from_request_parts(parts, gate)
            .await
            .map_err(IntoResponse::into_response)?;
        let Query(parameters) = Query::<HashMap<String, String>>::try_from_uri(&parts.uri)
            .map_err(IntoResponse::into_response)?;
        let identity = gate.identity(&login, None).await.map_err(IntoResponse::into_response)?;
        let access = gate.engine.access_of(identity.clone()).await;
        let accepted = parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        Ok(Self {
            engine: Arc::clone(&gate.engine),
            identity,
            access: access.map_err(|error| {
                (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response()
            })?,
            parameters,
            is_from_browser: is_browser(&parts.headers)
                && accepted.is_some_and(|kinds| kinds.contains("text/html")),
            path: parts.uri.path().to_owned(),
            is_logged_in: gate.security.authenticates(),
        })
    }
}

impl Visit {
    /// `None` if it is missing or blank.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn parsed<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let parsed = self.parameter(name).map(parse).transpose();
        parsed.map_err(|cause| Problem::BadRequest(format!("Invalid {name}: {cause}")))
    }

    /// For the pages that programs read without asking for JSON.
    pub fn preferring_json(mut self) -> Self {
        self.parameters.extend((!self.is_from_browser).then(|| ("json".to_owned(), String::new())));
        self
    }

    pub fn show(
        &self,
        section: &str,
        page: Result<impl Template + Serialize, Problem>,
    ) -> Response {
        match page {
            Ok(page) if self.parameters.contains_key("json") => Json(page).into_response(),
            Ok(page) => self.framed(section, &page),
            Err(problem) => self.refuse(problem),
        }
    }

    fn framed(&self, section: &str, page: &impl Template) -> Response {
        let user = self.is_logged_in.then_some(self.identity.user.as_str());
        let mut sections = SECTIONS.to_vec();
        sections.retain(|(_, path)| *path != "/audit" || self.access.sees_the_audit());
        match page.render().and_then(|content| Frame { section, sections, user, content }.render())
        {
            Ok(page) => Html(page).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    pub fn refuse(&self, problem: Problem) -> Response {
        let (status, message) = match problem {
            Problem::BadRequest(message) => (StatusCode::BAD_REQUEST, message),
            Problem::NotFound(message) => (StatusCode::NOT_FOUND, message),
            Problem::Engine(error @ Error::Authorization(_)) => {
                self.engine.audit(&self.identity, &self.path, Some(&error.to_string()));
                (StatusCode::FORBIDDEN, error.to_string())
            }
            Problem::Engine(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        };
        match self.is_from_browser && !self.parameters.contains_key("json") {
            true => {
                (status, self.framed("Error", &ProblemPage { status, message })).into_response()
            }
            false => (status, message).into_response(),
        }
    }
}
