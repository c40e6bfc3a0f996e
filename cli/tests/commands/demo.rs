//! `demo` and `sandbox`.

use crate::test_directory::{TestDirectory, assert_says};

#[test]
fn the_demos_totals_agree_and_its_suggestions_work() {
    let directory = TestDirectory::empty();
    let (table, stderr) = directory.exits(0, "demo --notices 400");
    assert_says(&table, "Every record is accounted for");
    assert_says(&table, "Queued texts that a STOP prevented");
    let suggestions: Vec<&str> = stderr.lines().filter_map(|line| line.strip_prefix("  tieline ")).collect();
    assert_eq!(suggestions.len(), 3);
    for suggestion in suggestions.iter().filter(|suggestion| !suggestion.ends_with("console")) {
        assert!(directory.text(suggestion).lines().count() > 2, "{suggestion}");
    }
    assert!(directory.path("tieline-demo/files/mail").read_dir().unwrap().count() > 0);

    // A second demo replaces the first, even from inside.
    let result = directory.json("-C tieline-demo demo . --notices 200");
    assert_eq!(result["flows"]["nms-upload"]["received"], 202);
    assert!(result["comparisons"][3]["tieline"].as_u64() > Some(0), "no reply was lost");
    assert_eq!(result["comparisons"][0]["stand_in"], 199);
    for comparison in result["comparisons"].as_array().unwrap() {
        assert_eq!(comparison["tieline"], comparison["stand_in"], "{comparison}");
    }
}

#[test]
fn a_directory_that_holds_other_files_is_not_modified() {
    let directory = TestDirectory::empty();
    for path in ["site/tieline.toml", "site/.sandbox", "site/notes/plan.txt"] {
        directory.write(path, "mine");
    }
    let before = directory.contents();
    for command in ["demo site", "demo .", "sandbox site"] {
        assert_says(&directory.exits(1, command).1, "holds other files");
    }
    assert_eq!(directory.contents(), before);
}

#[tokio::test]
async fn the_sandbox_serves_a_directory_that_other_commands_can_use() {
    let directory = TestDirectory::empty();
    let mut sandbox = directory.start("sandbox --notices 7");
    sandbox.line_with("tieline -C tieline-sandbox up").await;
    directory.text("-C tieline-sandbox up --until-idle");
    sandbox.interrupt();
    assert_says(&sandbox.line_with("accepted 7 messages").await, "0 were duplicates");
    assert_eq!(sandbox.exit_status().await, Some(0));
}
