//! What AWS would charge for requests.

/// Requests, in the units that AWS bills.
#[derive(Clone, Copy, Default)]
pub struct Bill {
    pub write_units: u64,
    pub read_units: u64,
    pub queue_requests: u64,
    /// S3's more expensive requests: put, copy and list.
    pub bucket_writes: u64,
    pub bucket_reads: u64,
    pub invocations: u64,
    pub log_bytes: u64,
}

impl Bill {
    /// Each item, how many were used, and their price in dollars: on demand, in us-east-1, with no free tier.
    pub fn lines(&self) -> [(&'static str, u64, f64); 7] {
        let line = |name, used: u64, per_million: f64| (name, used, used as f64 * per_million / 1e6);
        [
            line("DynamoDB write units", self.write_units, 0.625),
            line("DynamoDB read units", self.read_units, 0.125),
            line("SQS requests", self.queue_requests, 0.40),
            line("S3 puts, copies and lists", self.bucket_writes, 5.0),
            line("S3 gets", self.bucket_reads, 0.40),
            line("Lambda invocations", self.invocations, 0.20),
            line("log bytes", self.log_bytes, 0.0005),
        ]
    }

    /// Counts one request to SQS, which bills each 64 KiB of messages as another.
    pub(super) fn add_queue_request(&mut self, bytes: usize) {
        self.queue_requests += bytes.div_ceil(64 * 1024).max(1) as u64;
    }
}
