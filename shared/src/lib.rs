//! What every tieline function shares, in five layers. Each layer uses only those below it.
//!
//! | Layer | Holds |
//! |---|---|
//! | [`customer`], [`hr`], [`inboxes`] | What several functions of one family share |
//! | [`io`] | Inbox files, outputs, HTTP with authentication, SQL |
//! | [`runtime`] | Specs, settings, the queue consumer, the retry policy, rate limits, replay, alerts |
//! | [`ledger`] | Leases, batches, checkpoints, parked records, counts |
//! | [`platform`], [`formats`] | Storage, queues and mail, on AWS or in a directory; parsers |

pub mod customer;
pub mod formats;
pub mod hr;
pub mod inboxes;
pub mod io;
pub mod ledger;
pub mod platform;
pub mod runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
