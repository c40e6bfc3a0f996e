//! S3 denies a missing object to a role that may list only some prefixes. MiniStack does not, so the test uses a stub.

use axum::Router;
use axum::http::{StatusCode, Uri};
use tieline_shared::platform::Etag;
use tieline_shared::platform::aws::{self, Resources};
use tieline_tests::servers::loopback_sdk_config;
use tokio::net::TcpListener;

async fn answer(uri: Uri) -> (StatusCode, &'static str) {
    match uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("prefix=")) {
        Some("missing") => (StatusCode::OK, "<ListBucketResult></ListBucketResult>"),
        Some("forbidden") => (
            StatusCode::OK,
            "<ListBucketResult><Contents><Key>forbidden</Key><Size>1</Size><ETag>1</ETag>\
             <LastModified>2031-03-25T14:03:09Z</LastModified></Contents></ListBucketResult>",
        ),
        _ => (StatusCode::FORBIDDEN, "<Error><Code>AccessDenied</Code></Error>"),
    }
}

#[tokio::test]
async fn a_denied_file_is_missing_only_if_a_listing_says_so() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = loopback_sdk_config(&format!("http://{}", listener.local_addr().unwrap())).await;
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    let resources = Resources { table: "table".into(), bucket: "bucket".into(), queue_url_prefix: String::new() };
    let (files, etag) = (aws::open(&config, resources).files, Etag("1".into()));

    assert_eq!(files.read("missing").await.unwrap(), None);
    assert!(!files.copy("missing", &etag, "elsewhere").await.unwrap());
    assert!(files.delete("missing", Some(&etag)).await.unwrap());
    for key in ["forbidden", "unlistable"] {
        assert!(files.read(key).await.is_err());
        assert!(files.copy(key, &etag, "elsewhere").await.is_err());
        assert!(files.delete(key, Some(&etag)).await.is_err());
    }
}
