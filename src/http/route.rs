//! Lets one `#[utoipa::path]` attribute both serve a handler and describe it in `/openapi.json`.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::on;
use utoipa_axum::PathItemExt;
use utoipa_axum::router::UtoipaMethodRouter;

use super::api::Api;

/// Routing and OpenAPI generation are separate functions, because building every schema at start-up would add 2 MiB
/// to an idle daemon.
pub struct Route {
    pub add_to: fn(Router<Arc<Api>>) -> Router<Arc<Api>>,
    pub describe: fn() -> UtoipaMethodRouter<Arc<Api>>,
}

/// The [`Route`] of a handler, as in `route!(runs::list)`.
macro_rules! route {
    ($module:ident::$handler:ident) => {
        $crate::http::route::Route {
            // utoipa puts what the attribute says into a type named `__path_<handler>`.
            add_to: |router| {
                let path = pastey::paste!($module::[<__path_ $handler>]);
                $crate::http::route::add(router, path, $module::$handler)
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
) -> Router<Arc<Api>> {
    let methods = P::methods().into_iter().map(|method| method.to_method_filter());
    methods.fold(router, |router, method| router.route(&P::path(), on(method, handler.clone())))
}
