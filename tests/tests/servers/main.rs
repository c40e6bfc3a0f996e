//! The tests that need real servers. `tests/run` fetches those and runs this target by name.
#![cfg(test)]

mod aws;
mod console;
#[path = "../contract/mod.rs"]
mod contract;
mod crash;
mod crash_recovery;
mod denied;
mod directory;
mod files;
mod functions;
mod network;
mod oracle;
mod postgres;
mod sftp;
mod stack;
mod template;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tieline_shared::io::sql::{self, Database};
use tieline_shared::platform::Platform;
use tieline_tests::servers::{MiniStack, Postgres};

struct Site {
    platform: Platform,
    stack: Arc<MiniStack>,
    /// Tells this site's mail from that of the others on the same stack.
    address: String,
}

async fn site() -> Site {
    let stack = MiniStack::shared().unwrap();
    let deployment = stack.deploy(&contract::QUEUES).await.unwrap();
    Site { platform: deployment.platform, stack, address: format!("{}@example.com", deployment.resources.table) }
}

impl Site {
    /// MiniStack's clock cannot be moved.
    async fn pass(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    async fn sender(&self) -> String {
        self.stack.verify_sender(&self.address).await.unwrap();
        self.address.clone()
    }

    async fn mail(&self) -> Vec<String> {
        self.stack
            .mail()
            .await
            .unwrap()
            .iter()
            .map(ToString::to_string)
            .filter(|mail| mail.contains(&self.address))
            .collect()
    }
}

async fn database() -> (Box<dyn Database>, Postgres) {
    let server = Postgres::start().unwrap();
    (sql::connect(&server.url().parse().unwrap(), server.login(), Path::new(".")).await.unwrap(), server)
}
