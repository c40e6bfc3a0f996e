use std::io::Read;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tieline_shared::platform::{Etag, Files, Overwrite};

use super::is_refused;
use crate::site;

async fn store(files: &dyn Files, key: &str, content: &'static str) -> Etag {
    assert!(files.write(key, content.into(), Overwrite::Always).await.unwrap());
    files.list(key).await.unwrap().remove(0).etag
}

async fn keys(files: &dyn Files, prefix: &str) -> Vec<String> {
    files.list(prefix).await.unwrap().into_iter().map(|file| file.key).collect()
}

#[tokio::test]
async fn a_listing_is_in_byte_order_at_any_depth_under_any_prefix() {
    let site = site().await;
    let files = &*site.platform.files;
    let all = ["in/.hidden", "in/B", "in/a-b", "in/a/deep/c", "in/a0", "inbox/d", "out/e"];
    for key in all.iter().rev() {
        store(files, key, "12345").await;
    }
    for (prefix, expected) in
        [("", &all[..]), ("in", &all[..6]), ("in/", &all[..5]), ("in/a", &all[2..5]), ("in/B/", &[]), ("no/", &[])]
    {
        assert_eq!(keys(files, prefix).await, expected, "{prefix}");
    }
    let file = files.list("out/").await.unwrap().remove(0);
    assert_eq!(file.size, 5);
    assert!(site.platform.clock.now().duration_since(file.modified).as_secs().abs() < 60);
}

#[tokio::test]
async fn a_listing_of_more_than_a_thousand_files_comes_whole() {
    let site = site().await;
    let all: Vec<_> = (0..1005).map(|number| format!("many/{number:04}")).collect();
    let writes = stream::iter(&all).map(|key| site.platform.files.write(key, "".into(), Overwrite::Always));
    writes.buffer_unordered(16).try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(keys(&*site.platform.files, "many/").await, all);
}

#[tokio::test]
async fn a_missing_file_is_no_failure() {
    let site = site().await;
    let files = &*site.platform.files;
    let etag = store(files, "folder/file", "text").await;
    for key in ["nothing/here", "folder", "folder/file/below"] {
        assert_eq!(files.read(key).await.unwrap(), None);
        assert!(files.open(key).await.unwrap().is_none());
        assert!(!files.copy(key, &etag, "copy").await.unwrap());
        assert!(files.delete(key, None).await.unwrap());
        assert!(files.delete(key, Some(&etag)).await.unwrap());
    }
    assert_eq!(keys(files, "").await, ["folder/file"]);
}

#[tokio::test]
async fn of_racing_writers_that_never_overwrite_one_wins() {
    let site = site().await;
    let files = &site.platform.files;
    let stored =
        try_join_all((0..8u8).map(|racer| files.write("race/file", vec![racer].into(), Overwrite::Never))).await;
    let winner = files.read("race/file").await.unwrap().unwrap()[0];
    assert_eq!(stored.unwrap(), (0..8).map(|racer| racer == winner).collect::<Vec<_>>());
}

#[tokio::test]
async fn new_content_under_the_same_name_is_neither_copied_nor_deleted() {
    let site = site().await;
    let files = &*site.platform.files;
    let old = store(files, "inbox/export", "monday").await;
    let new = store(files, "inbox/export", "friday").await;
    assert!(!files.copy("inbox/export", &old, "archive/export").await.unwrap());
    assert!(!files.delete("inbox/export", Some(&old)).await.unwrap());
    assert_eq!(keys(files, "").await, ["inbox/export"]);

    store(files, "archive/export", "sunday").await;
    assert!(files.copy("inbox/export", &new, "archive/export").await.unwrap());
    assert!(files.delete("inbox/export", Some(&new)).await.unwrap());
    assert_eq!(keys(files, "").await, ["archive/export"]);
    assert_eq!(files.read("archive/export").await.unwrap().unwrap(), "friday");
}

#[tokio::test]
async fn an_opened_file_keeps_its_content_when_the_key_is_rewritten() {
    let site = site().await;
    let files = &*site.platform.files;
    let content: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3_000_000).collect();
    let source = tieline_shared::platform::create_temporary_file().unwrap();
    std::fs::write(&source, &content).unwrap();
    assert!(files.upload("big", source.path(), Overwrite::Never).await.unwrap());
    assert!(!files.upload("big", source.path(), Overwrite::Never).await.unwrap());

    let mut opened = files.open("big").await.unwrap().unwrap();
    assert_eq!(opened.etag, files.list("big").await.unwrap()[0].etag);
    store(files, "big", "small now").await;
    let mut read = Vec::new();
    opened.content.read_to_end(&mut read).unwrap();
    assert!(read == content);
}

#[tokio::test]
async fn keys_with_spaces_signs_and_accents_work_in_every_call() {
    let site = site().await;
    let files = &*site.platform.files;
    for name in ["a b+c.zip", "100%25 é.csv", "what?x=1&y#z <'>"] {
        let (from, to) = (format!("in/{name}"), format!("out/{name}"));
        let etag = store(files, &from, name).await;
        assert_eq!(keys(files, "in/").await, [from.as_str()]);
        assert!(files.copy(&from, &etag, &to).await.unwrap(), "{name}");
        assert!(files.delete(&from, Some(&etag)).await.unwrap());
        assert_eq!(files.read(&to).await.unwrap().unwrap(), name);
    }
}

#[tokio::test]
async fn malformed_keys_and_oversize_files_are_refused() {
    let site = site().await;
    let files = &*site.platform.files;
    let etag = store(files, "good", "text").await;
    for key in ["", "/a", "a/", "a//b", "./a", "../a", "a/../b", "a\0", &"abc/".repeat(257)[..1025]] {
        assert!(is_refused(&files.write(key, "".into(), Overwrite::Always).await), "{key}");
        assert!(is_refused(&files.read(key).await));
        assert!(is_refused(&files.copy("good", &etag, key).await));
        assert!(is_refused(&files.delete(key, None).await));
    }
    assert!(is_refused(&files.list("../").await));
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len((5 << 30) + 1).unwrap();
    assert!(is_refused(&files.upload("huge", sparse.path(), Overwrite::Always).await));
}
