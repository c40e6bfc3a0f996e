//! Departments, job codes, positions and the content catalog pass through.

use super::*;

fn build_department(id: &str, name: &str) -> Row {
    Row::new("DEPT_TBL", &[("SETID", "SHARE"), ("DEPTID", id), ("EFFDT", "2040-01-01"), ("DESCR", name)])
}

#[tokio::test]
async fn a_first_load_and_its_changes_pass_through_in_order() {
    let harness = create_site("").await;
    let items = [Row::new("JPM_CAT_ITEMS", &[("JPM_CAT_TYPE", "HON"), ("JPM_CAT_ITEM_ID", "MEDAL")])];
    let mut expected = Vec::new();
    for (kind, prefix, row) in [
        (Kind::Department, "DEPT", build_department("D1", "Ward & Lab")),
        (Kind::JobCode, "JOBCODE", Row::new("JOBCODE_TBL", &[("JOBCODE", "J1")])),
        (Kind::Catalog, "JPM_CAT", Row::new("JPM_CAT_TYPES", &[("JPM_CAT_TYPE", "HON")]).with_children(items)),
        (Kind::Position, "POSITION", Row::new("POSITION_DATA", &[("POSITION_NBR", "007")])),
    ] {
        assert_eq!(harness.post(SYNC, "", &kind.marker("H")).await.status, 200);
        harness.put("inbox/peoplesoft/data.xml", kind.full([row.clone()]).collect::<String>()).await;
        run_successfully(&harness, SYNC).await;
        post(&harness, &kind.marker("T")).await;
        post(&harness, &kind.change(row.with_action("C"))).await;
        expected.extend(["FULLSYNC", "FULLSYNC", "FULLSYNC", "SYNC"].map(|suffix| format!("{prefix}_{suffix}.xml")));
    }
    let keys = harness.files("outbox/clairvia/").await;
    assert_eq!(keys.iter().map(|key| key.split_once('-').unwrap().1).collect::<Vec<_>>(), expected);
    assert_eq!(clairvia(&harness).await.shape, "HdTd".repeat(4));
    assert_eq!(get_field_values(&harness, "DEPT_TBL", "DESCR").await, ["Ward & Lab"]);
    assert_eq!(get_field_values(&harness, "JPM_CAT_ITEMS", "JPM_CAT_ITEM_ID").await, ["MEDAL"]);
    post(&harness, &Kind::Department.change(build_department("D1", "").with_action("D"))).await;
    assert_eq!(get_field_values(&harness, "DEPT_TBL", "DESCR").await, [""; 0]);
    assert_eq!((harness.counts(SYNC).await.done(), harness.files("staged/").await), (9, vec![]));
}

#[tokio::test]
async fn a_full_sync_leaves_whole_or_not_at_all_and_never_undoes_a_change() {
    let (harness, kind) = (create_site("").await, Kind::Department);
    let data: String = kind.full([build_department("D1", "Stale"), build_department("D2", "Lab")]).collect();
    for message in [kind.marker("H"), data.clone(), data.replace("2040-01-01", "soon"), kind.marker("T")] {
        harness.post(SYNC, "", &message).await;
        run_successfully(&harness, SYNC).await;
    }
    assert_eq!(list_parked_outcomes(&harness).await, ["parked:incomplete-sync"]);
    assert_eq!((read_outbox(&harness).await, harness.files("staged/").await), (vec![], vec![]));

    for message in [kind.marker("H"), kind.change(build_department("D1", "Newer")), data, kind.marker("T")] {
        post(&harness, &message).await;
    }
    assert_eq!(get_field_values(&harness, "DEPT_TBL", "DESCR").await, ["Newer", "Lab"]);
}
