//! The result of authentication: who called, or why the caller is anonymous.

use std::fmt;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::http::error::ApiError;
use crate::keys::{ApiKey, KeyState};
use crate::model::KeyId;

/// Who called, and how that was established. Every caller but a key is the owner. A route that is open to anyone
/// extracts the [`Authentication`].
#[derive(Clone)]
pub enum Principal {
    /// Someone who sent the bearer.
    Bearer,
    /// An allowed account of this machine, according to the kernel. Accounts count only while no bearer is set.
    Account { uid: u32 },
    /// A client of the socket in the state directory. Whoever can open that socket can open the database too.
    StateSocket,
    /// An app that sent its API key.
    Key(Arc<ApiKey>),
}

/// Extracting this refuses every caller but the owner.
pub struct Owner;

#[derive(Debug, Clone, thiserror::Error)]
pub enum AuthError {
    #[error("Unauthorized")]
    NoValidBearer,
    #[error(
        "the request needs a key, sent as `Authorization: Bearer KEY`; `cli-bridge keys create NAME` makes one"
    )]
    NoKey,
    #[error("that is not a key of this bridge")]
    UnknownKey,
    #[error("the key is {0}")]
    KeyEnded(KeyState),
    #[error(
        "the account {0} may not call the bridge; add \"{0}\" to http.allowed_users, send a key, or set a bearer"
    )]
    AccountNotAllowed(String),
    #[error("the bridge cannot check you against http.allowed_users, since {0}; send a key, or set a bearer")]
    AccountUnknown(&'static str),
}

/// The `authenticate` middleware puts this in every request's extensions.
pub type Authentication = Result<Principal, AuthError>;

impl Principal {
    /// `None` for the owner.
    pub fn key(&self) -> Option<&Arc<ApiKey>> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }

    /// Whose runs and sessions are the caller's own.
    pub fn key_id(&self) -> KeyId {
        self.key().map_or(KeyId::OWNER, |key| key.id)
    }

    /// Refuses a key. `what` is the subject of the message.
    pub fn require_owner(&self, what: &str) -> Result<(), ApiError> {
        match self.key() {
            Some(_) => {
                Err(ApiError::forbidden(format!("{what} is for the bridge's owner, and not for a key")))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bearer => f.write_str("bearer"),
            Self::Account { uid } => write!(f, "uid:{uid}"),
            Self::StateSocket => f.write_str("state-socket"),
            Self::Key(key) => write!(f, "key:{}", key.name),
        }
    }
}

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::AccountNotAllowed(_) | AuthError::AccountUnknown(_) => {
                Self::forbidden(error.to_string())
            }
            _ => Self::new(StatusCode::UNAUTHORIZED, "invalid_authentication_error", error.to_string()),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(parts.extensions.get::<Authentication>().cloned().unwrap_or(Err(AuthError::NoValidBearer))?)
    }
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Principal::from_request_parts(parts, state).await?.require_owner("this route").map(|()| Self)
    }
}
