use tieline_shared::io::sql::{self, Error, Login};

use crate::database;

#[tokio::test]
async fn a_missing_file_is_an_error_and_is_not_created() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = sql::connect(&"sqlite:typo.db".parse().unwrap(), Login::default(), folder.path()).await;
    assert!(matches!(outcome, Err(Error::Unavailable(_))));
    assert!(!folder.path().join("typo.db").exists());
}

#[tokio::test]
async fn text_that_is_not_utf8_does_not_fail_the_query() {
    let (database, _keep) = database().await;
    let rows = database.query("SELECT CAST(x'61ff' AS TEXT), 'fine'", &[]).await.unwrap().rows;
    assert_eq!(rows, [[Some("a\u{FFFD}".into()), Some("fine".into())]]);
}
