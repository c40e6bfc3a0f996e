//! The README and the settings reference, checked against the executable.

use clap::Parser;
use tieline::site::Site as Built;
use tieline::{Cli, FUNCTIONS};
use tieline_shared::platform::{Clock, local};
use tieline_shared::runtime::settings::{Config, GlobalSettings, SETTINGS_FILE, SettingsReader};

use crate::test_directory::{Site, TestDirectory, storm};

const README: &str = include_str!("../../../README.md");
const REFERENCE: &str = include_str!("../../../docs/settings.md");

#[tokio::test]
async fn the_readmes_commands_work() {
    let blocks = README.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let commands = blocks.flat_map(str::lines).map(|line| line.split(" #").next().unwrap().trim());
    let (directory, fakes, mut run) = (TestDirectory::empty(), Site::before(storm(3)), 0);
    for command in commands {
        let Some(arguments) = command.strip_prefix("tieline ").or(command.strip_prefix("cargo run -- ")) else {
            // The first runs this test, and the tests that need servers run the last.
            let others = ["tests/run", "cargo install --locked --path cli", "sam build && sam deploy --guided"];
            assert!(others.contains(&command), "nothing tests `{command}`");
            continue;
        };
        match arguments {
            _ if arguments.contains("--stack") => drop(Cli::try_parse_from(command.split(' ')).unwrap()),
            "demo" => drop(directory.text("demo --notices 200")),
            "-C site up" => {
                let mut up = directory.start(arguments);
                up.line_with("\"flow\":\"responsys-send\"").await;
                up.interrupt();
                assert_eq!((up.exit_status().await, fakes.messages()), (Some(0), 3));
            }
            _ => drop(directory.text(arguments)),
        }
        // As the README says to, before anything connects.
        for name in ["tieline.toml", "password.txt", "nms.db", "nms.db-wal"].iter().filter(|_| arguments == "init site")
        {
            let _ = std::fs::copy(fakes.folder.path(name), directory.path("site").join(name));
        }
        run += 1;
    }
    assert_eq!(run, 5);
}

/// The keys that the table at `path` takes, parsed from the error for an unknown key.
fn list_keys(path: &str) -> Vec<String> {
    let platform = local::open_existing("absent".as_ref(), Clock::default()).unwrap();
    // Directly, under a name of the user's, or in a list.
    for (at, line) in [("", "{}zzz = 1"), ("NAME.", "{}NAME.zzz = 1"), ("", "{} = [{zzz = 1}]")] {
        let line = line.replace("{} ", &format!("{} ", path.trim_end_matches('.'))).replace("{}", path);
        let config = Config { files: [(SETTINGS_FILE.into(), line)].into(), directory: None };
        let errors = Built::new(platform.clone(), &config).mistakes;
        let mut messages = errors.iter().filter_map(|error| error.message.strip_prefix("unknown key `zzz`,"));
        if let Some(expected) = messages.next() {
            let keys = expected.split('`').skip(1).step_by(2).map(|key| format!("{path}{at}{key}"));
            return keys.flat_map(|key| [list_keys(&format!("{key}.")), vec![key]].concat()).collect();
        }
    }
    Vec::new()
}

#[test]
fn the_reference_has_every_setting_lookup_and_property() {
    let keys = list_keys("");
    for deep in ["ccb.oauth.assertion.key", "hcm.feeds.NAME.overlap", "sftp.NAME.pull.pattern", "directory.leavers.set"]
    {
        assert!(keys.iter().any(|key| key == deep), "{deep} was not found among {keys:?}");
    }
    let names = |text: &str, name: &str| {
        text.split('`').skip(1).step_by(2).any(|code| code.split(|c| " ,.[]{}".contains(c)).any(|word| word == name))
    };
    let is_missing = |key: &&String| match key.split('.').filter(|part| *part != "NAME").collect::<Vec<_>>()[..] {
        // Tables that several sections share are described once.
        [section, name] => {
            !REFERENCE.split("\n## ").any(|text| text.starts_with(&format!("`[{section}")) && names(text, name))
        }
        [.., name] => !names(REFERENCE, name),
        [] => true,
    };
    assert_eq!(keys.iter().filter(is_missing).collect::<Vec<_>>(), [""; 0]);

    let config = Config::from_directory(concat!(env!("CARGO_MANIFEST_DIR"), "/starter").as_ref()).unwrap();
    let settings_reader = SettingsReader::new(&config);
    GlobalSettings::read(&settings_reader);
    FUNCTIONS.iter().for_each(|spec| drop((spec.build)(&settings_reader)));
    let expected = settings_reader.get_expected_lookups();
    assert!(expected.lookups.len() > 8 && expected.properties.len() > 8);
    for name in expected.lookups.keys().chain(&expected.properties) {
        assert!(REFERENCE.contains(&format!("`{name}`")), "{name} is not in the reference");
    }
}
