//! The console, in a real browser.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use tieline_sandbox::ccb::Contact;
use tieline_sandbox::nms::Outage;
use tieline_tests::harness::TestHarness;
use tieline_tests::servers::built;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

struct Console(Child, String);

impl Console {
    fn start(harness: &TestHarness) -> Self {
        let mut command = Command::new(built("tieline").unwrap());
        let mut child = command
            .arg("-C")
            .arg(harness.folder())
            .args(["console", "--port", "0"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, line.rsplit(' ').next().unwrap().to_owned())
    }

    /// The document as Chromium has understood it.
    fn dom(&self, query: &str) -> String {
        let profile = tempfile::tempdir().unwrap();
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
        let mut chromium = Command::new("chromium");
        chromium.args(quiet.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let output =
            chromium.arg("--dump-dom").arg(format!("{}{query}", self.1)).output().expect("chromium must be on PATH");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn the_console_shows_the_site_and_customers_text_stays_text() {
    let harness = TestHarness::default();
    harness.customer("0012345678", [Contact::sms("2025550101", "Outage"), Contact::email("not an address", "Outage")]);
    harness.nms.insert(Outage::new(MARKUP).customer("0012345678", "1 Fen Lane")).unwrap();
    harness.drain().await;
    harness.run("watchdog").await;
    let console = Console::start(&harness);

    let dom = console.dom("?q=0012345678");
    for part in [
        "<b>responsys-send</b>",
        "<rect class=\"done\"",
        ">bad-address</span>",
        "sms accepted by RESP1",
        "&lt;img src=x",
    ] {
        assert!(dom.contains(part), "no {part} in {dom}");
    }
    let reflected = console.dom("?q=%22%3E%3Cimg%20src=x%3E");
    for dom in [dom, reflected.replace("value=\"&quot;><img src=x>\"", "")] {
        assert!(!dom.contains("<img") && !dom.contains("<script") && !dom.contains("http"), "{dom}");
    }

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(client.get(&console.1).header("host", "elsewhere.example").send().await.unwrap().status(), 421);
    assert_eq!(client.post(&console.1).send().await.unwrap().status(), 405);
}
