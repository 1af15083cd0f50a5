//! The result of authentication: who called, or why the caller is anonymous.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::http::error::ApiError;

/// Who called, and how that was established. A route that is open to anyone extracts `Result<Principal, ApiError>`.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Principal {
    /// Someone who sent the bearer.
    Bearer,
    /// An allowed account of this machine, according to the kernel. Accounts count only while no bearer is set.
    #[strum(to_string = "uid:{uid}")]
    Account { uid: u32 },
    /// A client of the socket in the state directory. Whoever can open that socket can open the database too.
    StateSocket,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum AuthError {
    #[error("Unauthorized")]
    NoValidBearer,
    #[error("the account {0} may not call the bridge; add \"{0}\" to http.allowed_users, or set a bearer")]
    AccountNotAllowed(String),
    #[error("the bridge cannot check you against http.allowed_users, since {0}; set a bearer")]
    AccountUnknown(&'static str),
}

/// The `authenticate` middleware puts this in every request's extensions.
pub type Authentication = Result<Principal, AuthError>;

impl<S: Sync> FromRequestParts<S> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let authentication = parts.extensions.get::<Authentication>().cloned();
        authentication.unwrap_or(Err(AuthError::NoValidBearer)).map_err(|error| match error {
            AuthError::NoValidBearer => {
                ApiError::new(StatusCode::UNAUTHORIZED, "invalid_authentication_error", error.to_string())
            }
            _ => ApiError::forbidden(error.to_string()),
        })
    }
}
