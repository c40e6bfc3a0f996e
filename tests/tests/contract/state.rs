use futures::future::try_join_all;
use tieline_shared::platform::{Change, Condition, Item, Key, MAX_ITEM_BYTES, Range, Version, Write, WriteResult};

use super::is_refused;
use crate::site;

pub fn put(key: &Key, value: &str, condition: Condition) -> Write {
    Write {
        key: key.clone(),
        condition,
        change: Change::Put { value: value.into(), version: Version::fresh(), expires: None },
    }
}

fn delete(key: &Key, condition: Condition) -> Write {
    Write { key: key.clone(), condition, change: Change::Delete }
}

fn item_of(write: &Write) -> Item {
    let Change::Put { value, version, .. } = &write.change else { panic!("a delete leaves no item") };
    Item { key: write.key.clone(), value: value.clone(), version: *version }
}

#[tokio::test]
async fn every_condition_decides_puts_and_deletes_on_their_own() {
    let site = site().await;
    let state = &site.platform.state;
    let (mut writes, mut outcomes, mut afterwards) = (Vec::new(), Vec::new(), Vec::new());
    for (exists, deletes) in [(false, false), (false, true), (true, false), (true, true)] {
        for kind in ["always", "absent", "current", "stale"] {
            let key = Key::new("cases", format!("{exists} {deletes} {kind}"));
            let first = put(&key, "before", Condition::Always);
            let (condition, holds) = match kind {
                "always" => (Condition::Always, true),
                "absent" => (Condition::Absent, !exists),
                "current" => (Condition::Is(item_of(&first).version), exists),
                _ => (Condition::Is(Version::fresh()), false),
            };
            let before = exists.then(|| item_of(&first));
            state.write(exists.then_some(first).into_iter().collect()).await.unwrap();
            let write = if deletes { delete(&key, condition) } else { put(&key, "after", condition) };
            outcomes.push(if holds { WriteResult::Applied } else { WriteResult::Conflict(before.clone()) });
            afterwards.push(if holds { (!deletes).then(|| item_of(&write)) } else { before });
            writes.push(write);
        }
    }
    let keys: Vec<_> = writes.iter().map(|write| write.key.clone()).collect();
    assert_eq!(state.write(writes).await.unwrap(), outcomes);
    assert_eq!(state.get(&keys).await.unwrap(), afterwards);
}

#[tokio::test]
async fn a_repeated_write_finds_its_own_version_and_counts_as_applied() {
    let site = site().await;
    let key = Key::new("claims", "one");
    let claim = put(&key, "claimed", Condition::Absent);
    let result = put(&key, "sent", Condition::Is(item_of(&claim).version));
    for write in [&claim, &claim, &result, &result] {
        assert_eq!(site.platform.state.write(vec![write.clone()]).await.unwrap(), [WriteResult::Applied]);
    }
    assert_eq!(site.platform.state.write(vec![claim]).await.unwrap(), [WriteResult::Conflict(Some(item_of(&result)))]);
}

#[tokio::test]
async fn racing_claims_have_one_winner_whom_the_losers_see() {
    let site = site().await;
    let keys: Vec<_> = (0..20).map(|number| Key::new(format!("claim {number}"), "-")).collect();
    let claims = |racer: usize| keys.iter().map(|key| put(key, &racer.to_string(), Condition::Absent)).collect();
    let outcomes = try_join_all((0..6).map(|racer| site.platform.state.write(claims(racer)))).await.unwrap();
    for (place, stored) in site.platform.state.get(&keys).await.unwrap().into_iter().enumerate() {
        for (racer, outcome) in outcomes.iter().enumerate() {
            let won = stored.as_ref().unwrap().value == racer.to_string();
            assert_eq!(outcome[place], if won { WriteResult::Applied } else { WriteResult::Conflict(stored.clone()) });
        }
    }
}

#[tokio::test]
async fn get_answers_in_order_for_many_repeated_and_missing_keys() {
    let site = site().await;
    let key = |number: usize| Key::new("many", number.to_string());
    let writes = (0..150).map(|number| put(&key(number), &number.to_string(), Condition::Always)).collect();
    site.platform.state.write(writes).await.unwrap();
    let asked: Vec<_> = (0..230).rev().chain([7, 7]).collect();
    let found = site.platform.state.get(&asked.iter().copied().map(key).collect::<Vec<_>>()).await.unwrap();
    let values: Vec<_> = found.into_iter().map(|item| item.map(|item| item.value)).collect();
    assert_eq!(values, asked.iter().map(|&number| (number < 150).then(|| number.to_string())).collect::<Vec<_>>());
    assert_eq!(site.platform.state.get(&[]).await.unwrap(), []);
}

#[tokio::test]
async fn a_range_is_in_byte_order_within_its_prefix_start_and_limit() {
    let site = site().await;
    let sorts = ["B", "a", "a%", "a/1", "a/2", "a/é", "a0", "b", "\u{FF5E}", "\u{1F329}"];
    let keys = sorts.iter().rev().map(|sort| Key::new("p", *sort)).chain([Key::new("p2", "a/3")]);
    site.platform.state.write(keys.map(|key| put(&key, "", Condition::Always)).collect()).await.unwrap();
    for (prefix, after, limit, expected) in [
        ("", None, usize::MAX, &sorts[..]),
        ("", Some(""), 2, &sorts[..2]),
        ("", Some("a/15"), 2, &sorts[4..6]),
        ("", None, 0, &[]),
        ("a%", None, 9, &["a%"]),
        ("a", Some("a"), 1, &["a%"]),
        ("a/", None, 9, &sorts[3..6]),
        ("a/", Some("B"), 9, &sorts[3..6]),
        ("a/", Some("a/1"), 9, &sorts[4..6]),
        ("a/", Some("a0"), 9, &[]),
    ] {
        let range = Range { partition: "p".into(), prefix: prefix.into(), after: after.map(Into::into), limit };
        let items = site.platform.state.range(range.clone()).await.unwrap();
        assert_eq!(items.iter().map(|item| &item.key.sort).collect::<Vec<_>>(), expected, "{range:?}");
    }
}

#[tokio::test]
async fn a_range_of_several_megabytes_comes_whole() {
    let site = site().await;
    let value = "x".repeat(300_000);
    let writes: Vec<_> =
        (0..9).map(|number| put(&Key::new("big", number.to_string()), &value, Condition::Always)).collect();
    let items: Vec<_> = writes.iter().map(item_of).collect();
    site.platform.state.write(writes).await.unwrap();
    assert!(site.platform.state.range(Range::of("big")).await.unwrap() == items);
    assert!(site.platform.state.range(Range { limit: 6, ..Range::of("big") }).await.unwrap() == items[..6]);
}

#[tokio::test]
async fn odd_text_and_the_largest_item_come_back_unchanged() {
    let site = site().await;
    let longest = Key::new("p".repeat(2048), "s".repeat(1024));
    let expires = Some(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
    let change = Change::Put { value: "x".repeat(MAX_ITEM_BYTES - 3072), version: Version(i64::MAX), expires };
    let odd = Key::new("é #'\"\\", "nul\0 \n");
    let writes = vec![
        Write { key: longest.clone(), condition: Condition::Absent, change },
        put(&odd, "\0 ⚡", Condition::Absent),
    ];
    let items: Vec<_> = writes.iter().map(|write| Some(item_of(write))).collect();
    site.platform.state.write(writes).await.unwrap();
    assert!(site.platform.state.get(&[longest, odd]).await.unwrap() == items);
}

#[tokio::test]
async fn a_batch_that_breaks_a_limit_is_refused_whole() {
    let site = site().await;
    let good = Key::new("p", "good");
    for (key, bytes) in [
        (Key::new("", "s"), 1),
        (Key::new("p", ""), 1),
        (Key::new("p".repeat(2049), "s"), 1),
        (Key::new("p", "s".repeat(1025)), 1),
        (Key::new("p", "s"), MAX_ITEM_BYTES - 1),
        (good.clone(), 1),
    ] {
        let writes = vec![put(&good, "", Condition::Always), put(&key, &"x".repeat(bytes), Condition::Always)];
        assert!(is_refused(&site.platform.state.write(writes).await));
    }
    assert_eq!(site.platform.state.get(&[good]).await.unwrap(), [None]);
    assert!(is_refused(&site.platform.state.get(&[Key::new("p", "")]).await));
    assert!(is_refused(&site.platform.state.range(Range::of("")).await));
}

/// Locally such partitions are found by a short hash, and these four keys all have the same.
#[tokio::test]
async fn keys_that_end_in_alike_hashes_stay_apart() {
    let site = site().await;
    let state = &site.platform.state;
    let keys = ["a/00001234abcd", "a/ffff1234abcd"].map(|partition| ["BB", "Aa"].map(|sort| Key::new(partition, sort)));
    let writes: Vec<_> =
        keys.as_flattened().iter().map(|key| put(key, &format!("{key:?}"), Condition::Absent)).collect();
    assert_eq!(state.write(writes.clone()).await.unwrap(), vec![WriteResult::Applied; 4]);
    state.write(vec![delete(&writes[3].key, Condition::Always)]).await.unwrap();
    let expected = [Some(item_of(&writes[0])), Some(item_of(&writes[1])), Some(item_of(&writes[2])), None];
    assert_eq!(state.get(keys.as_flattened()).await.unwrap(), expected);
    assert_eq!(state.range(Range::of("a/00001234abcd")).await.unwrap(), [item_of(&writes[1]), item_of(&writes[0])]);
}
