//! `tieline console`: one read-only page on loopback. It has no script and loads nothing from anywhere.

mod page;
mod plot;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde_json::json;
use tokio::net::TcpListener;

use crate::output::Output;
use crate::site::Site;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

struct Console {
    site: Site,
    port: u16,
}

pub async fn console(site: Site, port: u16, out: Output) -> Result<bool> {
    let socket =
        TcpListener::bind(("127.0.0.1", port)).await.with_context(|| format!("cannot listen on port {port}"))?;
    let port = socket.local_addr()?.port();
    let url = format!("http://127.0.0.1:{port}/");
    out.print(&json!({ "url": url }), || format!("The console is at {url}"))?;
    let router = Router::new().route("/", get(serve)).with_state(Arc::new(Console { site, port }));
    axum::serve(socket, router).with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }).await?;
    Ok(true)
}

async fn serve(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    // Check `Host` against DNS rebinding: another site can resolve its name to 127.0.0.1, but cannot set this header.
    let is_local_host = |host: &header::HeaderValue| {
        ["127.0.0.1", "localhost"].iter().any(|name| *host == format!("{name}:{}", console.port))
    };
    if !headers.get(header::HOST).is_some_and(is_local_host) {
        return (StatusCode::MISDIRECTED_REQUEST, "The console answers only as 127.0.0.1 or localhost.")
            .into_response();
    }
    let security_headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    match page::render_page(&console.site, query.get("q").map_or("", |id| id.trim())).await {
        Ok(page) => (security_headers, Html(page)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, security_headers, format!("{error:#}")).into_response(),
    }
}
