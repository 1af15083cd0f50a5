//! Lets one `#[utoipa::path]` attribute both serve a handler and describe it in `/openapi.json`.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::middleware::from_extractor;
use axum::routing::on;
use utoipa_axum::PathItemExt;
use utoipa_axum::router::UtoipaMethodRouter;

use super::api::Api;
use super::auth::Owner;

/// Routing and OpenAPI generation are separate functions, because building every schema at start-up would add 2 MiB
/// to an idle daemon.
pub struct Route {
    pub path: fn() -> String,
    pub add_to: fn(Router<Arc<Api>>) -> Router<Arc<Api>>,
    pub describe: fn() -> UtoipaMethodRouter<Arc<Api>>,
}

/// Who may call a route.
#[derive(Clone, Copy)]
pub enum Audience {
    OwnerOnly,
    /// The handler must keep each key to its own data and its limits.
    KeysToo,
}

/// The [`Route`] of a handler. `route!(backup::take)` is for the owner alone, unlike `route!(runs::list, KeysToo)`.
macro_rules! route {
    ($module:ident::$handler:ident) => {
        route!($module::$handler, OwnerOnly)
    };
    ($module:ident::$handler:ident, $audience:ident) => {
        $crate::http::route::Route {
            // utoipa puts what the attribute says into a type named `__path_<handler>`.
            path: pastey::paste!(<$module::[<__path_ $handler>] as utoipa::Path>::path),
            add_to: |router| {
                let path = pastey::paste!($module::[<__path_ $handler>]);
                $crate::http::route::add(router, path, $module::$handler, $crate::http::route::Audience::$audience)
            },
            describe: || utoipa_axum::routes!($module::$handler),
        }
    };
}
pub(super) use route;

pub fn add<P: utoipa::Path, T: 'static>(
    router: Router<Arc<Api>>,
    _: P,
    handler: impl Handler<T, Arc<Api>>,
    audience: Audience,
) -> Router<Arc<Api>> {
    let methods = P::methods().into_iter().map(|method| method.to_method_filter());
    let serve = |method| match audience {
        Audience::OwnerOnly => on(method, handler.clone()).route_layer(from_extractor::<Owner>()),
        Audience::KeysToo => on(method, handler.clone()),
    };
    methods.fold(router, |router, method| router.route(&P::path(), serve(method)))
}
