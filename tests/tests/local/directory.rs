use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::time::Duration;

use tempfile::TempDir;
use tieline_shared::platform::{
    Change, Clock, Condition, EmailMessage, Key, MAX_RECEIVES, Overwrite, Range, Version, Write, WriteResult, local,
};

use crate::contract::{build_email, put};
use crate::site;

const HOLD: Duration = Duration::from_mins(1);

#[tokio::test]
async fn state_and_messages_survive_a_restart_with_the_clock_set_back() {
    let directory = TempDir::new().unwrap();
    let key = Key::new("cursor", "nms");
    let before = local::open(directory.path(), Clock::simulated("2100-01-01T00:00:00Z".parse().unwrap(), 1)).unwrap();
    before.state.write(vec![put(&key, "41", Condition::Absent)]).await.unwrap();
    before.queues.send("work", vec!["notice".into()], Duration::ZERO).await.remove(0).unwrap();
    drop(before);
    let after = local::open_existing(directory.path(), Clock::default()).unwrap();
    assert_eq!(after.state.get(&[key]).await.unwrap().remove(0).unwrap().value, "41");
    assert_eq!(after.queues.receive("work", 1, HOLD).await.unwrap()[0].body, "notice");
}

#[test]
fn platforms_that_open_one_new_directory_concurrently_agree_on_every_claim() {
    let directory = TempDir::new().unwrap();
    let claim_all = || {
        let platform = local::open(&directory.path().join("site"), Clock::default()).unwrap();
        let claim = |number: u32| {
            platform.state.write(vec![put(&Key::new("claim", number.to_string()), "", Condition::Absent)])
        };
        (0..50).filter(|&number| futures::executor::block_on(claim(number)).unwrap() == [WriteResult::Applied]).count()
    };
    let won: usize = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(claim_all)).map(|racer| racer.join().unwrap()).iter().sum()
    });
    assert_eq!(won, 50);
}

#[tokio::test]
async fn hashed_keys_are_found_by_every_process_before_and_after_their_index_is_merged() {
    let directory = TempDir::new().unwrap();
    let open = || local::open(directory.path(), Clock::default()).unwrap().state;
    let get_key = |number: u64| Key::new(format!("a/{:012x}", number.wrapping_mul(0x9e37_79b9) % (1 << 32)), "s");
    let claim = |number| put(&get_key(number), "", Condition::Absent);
    let states = [open(), open()];
    // The merge comes after 131,072 items.
    for round in 0..14 {
        let (writer, other) = (&states[round as usize % 2], &states[(round as usize + 1) % 2]);
        let numbers = round * 10_000..(round + 1) * 10_000;
        let results = writer.write(numbers.clone().map(claim).collect()).await.unwrap();
        assert!(results.iter().all(|result| *result == WriteResult::Applied));
        for number in [0, numbers.start / 2, numbers.end - 1] {
            assert!(matches!(other.write(vec![claim(number)]).await.unwrap()[..], [WriteResult::Conflict(Some(_))]));
            for state in [other, &open()] {
                assert!(state.get(&[get_key(number)]).await.unwrap()[0].is_some(), "item {number}, round {round}");
                assert_eq!(state.range(Range::of(get_key(number).partition)).await.unwrap().len(), 1);
            }
        }
    }
    let database = rusqlite::Connection::open(directory.path().join("state.db")).unwrap();
    let count_slots = || database.query_row("SELECT count(*) FROM slots", [], |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(count_slots(), 140_000);
    states[0].write(vec![Write { change: Change::Delete, condition: Condition::Always, ..claim(7) }]).await.unwrap();
    assert_eq!((count_slots(), states[1].get(&[get_key(7)]).await.unwrap()), (139_999, vec![None]));
}

#[tokio::test]
async fn opening_an_existing_site_creates_nothing_where_there_is_none() {
    let directory = TempDir::new().unwrap();
    let platform = local::open_existing(directory.path(), Clock::default()).unwrap();
    platform.state.write(vec![put(&Key::new("p", "s"), "", Condition::Absent)]).await.unwrap();
    assert_eq!(platform.state.range(Range::of("p")).await.unwrap().len(), 1);
    assert_eq!(platform.files.list("").await.unwrap(), []);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn a_database_from_a_newer_version_is_refused() {
    let directory = TempDir::new().unwrap();
    rusqlite::Connection::open(directory.path().join("state.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    let error = local::open(directory.path(), Clock::default()).err().unwrap();
    assert!(format!("{:#}", anyhow::Error::from(error)).contains("a newer tieline"));
}

#[tokio::test]
async fn only_the_owner_can_read_a_site() {
    let site = site().await;
    site.platform.files.write("inbox/file", "".into(), Overwrite::Always).await.unwrap();
    for path in ["state.db", "state.db-wal", "state.db-shm", ".staging", "files", "files/inbox", "files/inbox/file"] {
        assert_eq!(site.folder.path().join(path).metadata().unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
}

#[tokio::test]
async fn new_files_and_directories_belong_to_the_owner_of_the_site() {
    let directory = TempDir::new().unwrap();
    let get_owner =
        |path: &str| directory.path().join(path).metadata().map(|found| (found.uid(), found.gid())).unwrap();
    // Only root can write to another user's site.
    if get_owner("").0 == 0 {
        chown(directory.path(), Some(4321), Some(4322)).unwrap();
    }
    let platform = local::open(directory.path(), Clock::default()).unwrap();
    platform.files.write("inbox/hr/file", "".into(), Overwrite::Never).await.unwrap();
    for path in
        ["state.db", "state.db-wal", "state.db-shm", ".staging", "files", "files/inbox/hr", "files/inbox/hr/file"]
    {
        assert_eq!(get_owner(path), get_owner(""), "{path}");
    }
}

#[tokio::test]
async fn expired_items_are_swept_and_the_others_stay() {
    let site = site().await;
    let expiring = |number: i64| {
        let expires = Some(site.platform.clock.now() + Duration::from_hours(if number == 0 { 100 } else { 1 }));
        let change = Change::Put { value: String::new(), version: Version(number), expires };
        Write { key: Key::new("p", number.to_string()), condition: Condition::Absent, change }
    };
    site.platform.state.write((0..30_000).map(expiring).collect()).await.unwrap();
    for _ in 0..4 {
        site.pass(Duration::from_hours(2)).await;
        site.platform.state.write(vec![put(&Key::new("p", "lasting"), "", Condition::Always)]).await.unwrap();
    }
    let left = site.platform.state.range(Range::of("p")).await.unwrap();
    assert_eq!(left.iter().map(|item| &item.key.sort).collect::<Vec<_>>(), ["0", "lasting"]);
}

#[tokio::test]
async fn looking_at_a_message_does_not_count_as_receiving_it() {
    let site = site().await;
    site.platform.queues.send("work", vec!["notice".into()], Duration::ZERO).await.remove(0).unwrap();
    for hold in [Duration::ZERO; MAX_RECEIVES as usize + 1].into_iter().chain([HOLD]) {
        assert_eq!(site.platform.queues.receive("work", 1, hold).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_file_that_another_program_appended_to_is_not_deleted() {
    let site = site().await;
    let path = site.folder.path().join("files/export.csv");
    fs::write(&path, "one\n").unwrap();
    let listed = site.platform.files.list("").await.unwrap().remove(0);
    fs::write(&path, "one\ntwo\n").unwrap();
    assert!(!site.platform.files.delete(&listed.key, Some(&listed.etag)).await.unwrap());
    assert!(path.exists());
}

#[tokio::test]
async fn a_line_break_in_a_subject_does_not_start_a_header() {
    let site = site().await;
    let subject = "Parked\r\nBcc: other@example.com".into();
    site.platform.mail.send(&EmailMessage { subject, ..build_email("hub@example.com") }).await.unwrap();
    assert!(!site.mail().await[0].lines().any(|line| line.starts_with("Bcc")));
}
