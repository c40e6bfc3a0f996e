//! Account ids that look random, never repeat, and lead back to their customer without a table.

const HALF: u64 = 100_000;
const ROUNDS: u64 = 4;

/// The ten-digit id of the customer at an index: a Feistel permutation of its two five-digit halves.
pub(super) fn encode_id(seed: u64, index: u64) -> String {
    let (left, right) = (0..ROUNDS)
        .fold((index / HALF, index % HALF), |(left, right), round| (right, (left + mix(seed, round, right)) % HALF));
    format!("{left:05}{right:05}")
}

/// The inverse of [`encode_id`].
pub(super) fn decode_id(seed: u64, id: &str) -> Option<u64> {
    if id.len() != 10 || !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let number: u64 = id.parse().ok()?;
    let (left, right) = (0..ROUNDS).rev().fold((number / HALF, number % HALF), |(left, right), round| {
        ((right + HALF - mix(seed, round, left)) % HALF, left)
    });
    Some(left * HALF + right)
}

fn mix(seed: u64, round: u64, half: u64) -> u64 {
    fastrand::Rng::with_seed(seed ^ (round << 56) ^ (half << 24)).u64(..HALF)
}
