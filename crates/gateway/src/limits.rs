//! The limits that `docs/gateway.md` states.

use std::time::Duration;

/// Of a request's body or a gRPC message, both as it is sent and decompressed.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Of the bodies of all requests in progress, and of the HTTP answers that are not yet sent.
pub const MAX_HELD_BYTES: usize = 512 << 20;
pub const MAX_HEADER_BYTES: usize = 64 << 10;
pub const MAX_CONNECTIONS: usize = 8192;

/// Of one request's inputs, and of its outputs.
pub const MAX_TENSORS: usize = 1024;
pub const MAX_AXES: usize = 8;
pub const MAX_TEXTS: usize = 2048;
pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// Of a file of settings, a tokenizer or a module's weights.
pub const MAX_SIDE_FILE_BYTES: u64 = 256 << 20;

/// A model always takes this many requests at once.
pub const MIN_QUEUE: usize = 64;
/// Beyond that it takes more while it can begin them all within this time.
pub const MAX_EXPECTED_WAIT: Duration = Duration::from_millis(100);
pub const MAX_QUEUE: usize = 4096;

/// How long a client may be silent before its first request, or within a body.
pub const MAX_SILENCE: Duration = Duration::from_secs(30);
/// How long an HTTP/1 connection is kept between requests.
pub const MAX_IDLE: Duration = Duration::from_secs(15 * 60);
/// How long a request waits for a VF to come back.
pub const MAX_OUTAGE: Duration = Duration::from_secs(10);
/// With the chart's pause before it, this is within the 30 s that Kubernetes allows.
pub const MAX_DRAIN: Duration = Duration::from_secs(20);
