use secrecy::ExposeSecret;
use serde_json::json;
use tieline_shared::platform::{SecretRef, Secrets};

async fn reveal(reference: &str, file: &str) -> anyhow::Result<String> {
    let base = tempfile::tempdir()?;
    std::fs::write(base.path().join("secret"), file)?;
    Ok(Secrets::default().reveal(&reference.parse()?, base.path()).await?.expose_secret().into())
}

#[tokio::test]
async fn a_file_loses_one_line_end_and_nothing_else() {
    for (file, secret) in
        [("tulip", "tulip"), (" tulip \n", " tulip "), ("tulip\r\n", "tulip"), ("tulip\n\n", "tulip\n")]
    {
        assert_eq!(reveal("file:secret", file).await.unwrap(), secret);
    }
}

#[tokio::test]
async fn a_variable_gives_its_value() {
    assert_eq!(reveal("env:PATH", "").await.unwrap(), std::env::var("PATH").unwrap());
}

#[tokio::test]
async fn an_empty_or_missing_secret_is_an_error_that_names_its_reference() {
    for reference in ["file:secret", "file:absent", "env:TIELINE_NEVER_SET"] {
        assert!(reveal(reference, "\n").await.unwrap_err().to_string().contains(reference));
    }
}

#[test]
fn a_value_that_is_no_reference_is_explained_and_not_repeated() {
    for value in [json!("tulip"), json!("vault:tulip"), json!("env:"), json!("secretsmanager:tulip#"), json!(8675)] {
        let message = serde_json::from_value::<SecretRef>(value).unwrap_err().to_string();
        assert!(message.contains("env:NAME, file:PATH or secretsmanager:ID#FIELD"), "{message}");
        assert!(!message.contains("tulip") && !message.contains("8675"), "{message}");
    }
}

#[test]
fn a_reference_prints_as_it_was_written() {
    for text in ["env:A", "file:keys/a:b", "secretsmanager:hub", "secretsmanager:arn:aws:secretsmanager:x#password"] {
        assert_eq!(text.parse::<SecretRef>().unwrap().to_string(), text);
    }
}
