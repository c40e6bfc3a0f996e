//! The platform's and the SQL interface's tests that need no server.
#![cfg(test)]

mod contract;
mod local;

use std::time::Duration;

use tempfile::TempDir;
use tieline_shared::io::sql::{self, Database, Login};
use tieline_shared::platform::{self, Clock, Platform};

struct Site {
    platform: Platform,
    folder: TempDir,
}

async fn site() -> Site {
    let folder = TempDir::new().unwrap();
    Site {
        platform: platform::local::open(folder.path(), Clock::simulated(jiff::Timestamp::now(), 1)).unwrap(),
        folder,
    }
}

impl Site {
    async fn pass(&self, time: Duration) {
        self.platform.clock.advance(time);
    }

    async fn sender(&self) -> String {
        "hub@example.com".into()
    }

    async fn mail(&self) -> Vec<String> {
        let files = self.platform.files.list("mail/").await.unwrap();
        files
            .iter()
            .map(|file| std::fs::read_to_string(self.folder.path().join("files").join(&file.key)).unwrap())
            .collect()
    }
}

async fn database() -> (Box<dyn Database>, TempDir) {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("grid.db"), "").unwrap();
    (sql::connect(&"sqlite:grid.db".parse().unwrap(), Login::default(), folder.path()).await.unwrap(), folder)
}
