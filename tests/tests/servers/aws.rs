//! What only the AWS platform promises.

use std::path::Path;
use std::time::Duration;

use aws_sdk_s3::types::{BucketVersioningStatus, VersioningConfiguration};
use secrecy::ExposeSecret;
use tieline_sandbox::peoplesoft::{Kind, Row};
use tieline_shared::platform::aws::{self, Resources};
use tieline_shared::platform::{Condition, Error, Etag, Key, Overwrite, Platform, Secrets};
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::MiniStack;

use crate::contract::{build_email, put};

#[tokio::test]
async fn missing_resources_are_failures_and_never_look_empty() {
    let stack = MiniStack::shared().unwrap();
    let queue_url_prefix = format!("{}/000000000000/absent-", stack.endpoint());
    let resources = Resources { table: "absent".into(), bucket: "absent".into(), queue_url_prefix };
    let platform = aws::open(&stack.sdk_config().await, resources);
    let key = Key::new("p", "s");
    for error in [
        platform.state.write(vec![put(&key, "private", Condition::Absent)]).await.unwrap_err(),
        platform.state.get(&[key]).await.unwrap_err(),
        platform.files.list("").await.unwrap_err(),
        platform.files.read("key").await.unwrap_err(),
        platform.files.copy("key", &Etag("\"0\"".into()), "copy").await.unwrap_err(),
        platform.files.delete("key", None).await.unwrap_err(),
        platform.queues.send("work", vec!["private".into()], Duration::ZERO).await.remove(0).unwrap_err(),
        platform.queues.receive("work", 1, Duration::from_secs(1)).await.unwrap_err(),
        platform.mail.send(&build_email("unverified@example.org")).await.unwrap_err(),
    ] {
        assert!(matches!(error, Error::Failed { .. }) && !format!("{error:?}").contains("private"), "{error:?}");
    }
}

#[tokio::test]
async fn the_marker_of_a_directory_is_not_listed_as_a_file() {
    let stack = MiniStack::shared().unwrap();
    let deployment = stack.deploy(&[]).await.unwrap();
    let s3 = aws_sdk_s3::Client::new(&stack.sdk_config().await);
    s3.put_object().bucket(&deployment.resources.bucket).key("inbox/").send().await.unwrap();
    assert_eq!(deployment.platform.files.list("inbox/").await.unwrap(), []);
}

#[tokio::test]
async fn deleting_versions_leaves_only_other_content_and_other_keys() {
    let stack = MiniStack::shared().unwrap();
    let deployment = stack.deploy(&[]).await.unwrap();
    let (s3, bucket) = (aws_sdk_s3::Client::new(&stack.sdk_config().await), &deployment.resources.bucket);
    let versioning = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
    s3.put_bucket_versioning().bucket(bucket).versioning_configuration(versioning).send().await.unwrap();
    let files = &deployment.platform.files;
    let store = async |key: &str, content: &'static str| {
        files.write(key, content.into(), Overwrite::Always).await.unwrap();
        files.list(key).await.unwrap().remove(0).etag
    };
    let list_sizes = async || {
        let page = s3.list_object_versions().bucket(bucket).send().await.unwrap();
        page.versions().iter().filter_map(|version| version.size).collect::<Vec<_>>()
    };
    let old_etag = store("inbox/a.xml", "1").await;
    store("inbox/a.xml", "22").await;
    let current_etag = store("inbox/a.xml", "333").await;
    store("inbox/a.xml.next", "4444").await;
    files.delete_versions("inbox/a.xml", Some(&old_etag)).await.unwrap();
    assert_eq!(list_sizes().await, [3, 4]);
    files.delete_versions("inbox/a.xml", Some(&current_etag)).await.unwrap();
    assert_eq!((list_sizes().await, files.read("inbox/a.xml").await.unwrap()), (vec![4], None));
}

#[tokio::test]
async fn a_scrubbed_peoplesoft_file_leaves_no_version_with_a_national_id() {
    const ID: &str = "000-12-3456";
    let stack = MiniStack::shared().unwrap();
    let deployment = stack.deploy(&[]).await.unwrap();
    let (s3, bucket) = (aws_sdk_s3::Client::new(&stack.sdk_config().await), &deployment.resources.bucket);
    let versioning = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
    s3.put_bucket_versioning().bucket(bucket).versioning_configuration(versioning).send().await.unwrap();
    let person = Row::person("E1", &[]).with_children([Row::new("PERS_NID", &[("NATIONAL_ID", ID)])]);
    let message = Kind::Person.change(person);
    for (name, content) in [("whole", &*message), ("truncated", &message[..message.len() - 9])] {
        let key = format!("inbox/peoplesoft/{name}.xml");
        deployment.platform.files.write(&key, content.to_owned().into(), Overwrite::Always).await.unwrap();
    }
    let mut harness = TestHarness::default();
    harness.set("clairvia", "");
    let platform = Platform { files: deployment.platform.files.clone(), ..harness.platform().clone() };
    assert_eq!(harness.invoke_on(&platform, "clairvia-sync", serde_json::json!({})).await.error, None);

    let mut keys = String::new();
    for version in s3.list_object_versions().bucket(bucket).send().await.unwrap().versions.unwrap() {
        let key = version.key.unwrap();
        let object = s3.get_object().bucket(bucket).key(&key).set_version_id(version.version_id).send().await.unwrap();
        assert!(!String::from_utf8_lossy(&object.body.collect().await.unwrap().to_vec()).contains(ID), "{key}");
        keys += &key;
    }
    assert!(keys.contains("archive/") && keys.contains("parked/"), "{keys}");
}

#[tokio::test]
async fn secrets_manager_gives_a_secret_or_one_field_and_errors_quote_neither() {
    let stack = MiniStack::shared().unwrap();
    let config = stack.sdk_config().await;
    let manager = aws_sdk_secretsmanager::Client::new(&config);
    for (name, text) in [("plain", "tulip"), ("fields", r#"{"password": "tulip", "empty": "", "list": ["tulip"]}"#)] {
        manager.create_secret().name(name).secret_string(text).send().await.unwrap();
    }
    let secrets = Secrets::with_config(&config);
    let reveal =
        async |reference| secrets.reveal(&format!("secretsmanager:{reference}").parse().unwrap(), Path::new(".")).await;
    for reference in ["plain", "fields#password"] {
        assert_eq!(reveal(reference).await.unwrap().expose_secret(), "tulip");
    }
    for reference in ["absent", "plain#password", "fields#absent", "fields#empty", "fields#list"] {
        let error = format!("{:?}", reveal(reference).await.unwrap_err());
        assert!(error.contains(reference) && !error.contains("tulip"), "{error}");
    }
}
