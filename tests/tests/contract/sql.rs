use tieline_shared::io::sql::{Error, Param, Rows};

use crate::database;

const TABLE: &str = "CREATE TABLE notices (id INTEGER, serial BIGINT, amount NUMERIC(20), body TEXT, seen TIMESTAMP)";

#[tokio::test]
async fn values_come_back_as_whole_text_and_nulls_as_none() {
    let (database, _keep) = database().await;
    assert_eq!(database.execute(TABLE, &[]).await.unwrap(), 0);
    let (serial, body, seen) = (i64::MAX, "<né>'\\".repeat(20_000), "2031-02-03 04:05:06");
    let params = [Param::Int(-7), Param::Int(serial), Param::Text(body.clone()), Param::Text(seen.into())];
    assert_eq!(database.execute("INSERT INTO notices VALUES (:1, :2, NULL, :3, :4)", &params).await.unwrap(), 1);
    let rows = database.query("SELECT * FROM notices WHERE seen = :4", &params).await.unwrap().rows;
    assert!(rows == [[Some("-7".into()), Some(serial.to_string()), None, Some(body), Some(seen.into())]]);
}

#[tokio::test]
async fn a_page_ends_with_the_row_that_reaches_its_size() {
    let (database, _keep) = database().await;
    database.execute(TABLE, &[]).await.unwrap();
    database.execute("INSERT INTO notices (body) VALUES ('aaaa'), ('bbbb'), ('cccc')", &[]).await.unwrap();
    for (max_bytes, row_count) in [(1, 1), (8, 2), (9, 3), (99, 3)] {
        let page = database.query_page("SELECT body FROM notices", &[], max_bytes).await.unwrap();
        assert_eq!(page.rows.len(), row_count);
    }
}

#[tokio::test]
async fn an_empty_result_still_names_its_columns() {
    let (database, _keep) = database().await;
    database.execute(TABLE, &[]).await.unwrap();
    let empty = Rows { columns: vec!["id".into(), "Text".into()], rows: Vec::new() };
    assert_eq!(database.query(r#"SELECT id, body AS "Text" FROM notices"#, &[]).await.unwrap(), empty);
}

#[tokio::test]
async fn an_integer_parameter_compares_against_every_numeric_column() {
    let (database, _keep) = database().await;
    database.execute(TABLE, &[]).await.unwrap();
    let insert = "INSERT INTO notices (id, serial, amount) VALUES (8, 8, 8), (9, 9, 9), (10, 10, 10)";
    assert_eq!(database.execute(insert, &[]).await.unwrap(), 3);
    for column in ["id", "serial", "amount"] {
        let sql = format!(
            "SELECT {column}, ':1' FROM notices WHERE {column} < :2 AND {column} > :1 ORDER BY 1 LIMIT :1 -- :3"
        );
        let rows = database.query(&sql, &[Param::Int(8), Param::Int(i64::MAX)]).await.unwrap().rows;
        assert_eq!(rows, ["9", "10"].map(|number| [Some(number.into()), Some(":1".into())]));
    }
}

#[tokio::test]
async fn a_refused_statement_leaves_the_connection_usable() {
    let (database, _keep) = database().await;
    assert!(matches!(database.query("SELECT * FROM nowhere", &[]).await, Err(Error::Statement(_))));
    assert!(matches!(database.query("SELECT :1", &[]).await, Err(Error::Invalid(_))));
    assert_eq!(database.query("SELECT 1", &[]).await.unwrap().rows, [[Some("1".into())]]);
}
