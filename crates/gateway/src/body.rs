//! Reading a request's body, within the limits on its size and on all that is held at once.

use std::io::Read;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::HeaderValue;
use tokio::time::timeout;

use crate::compute;
use crate::failure::{Kind, Result, fail};
use crate::limits::{MAX_HELD_BYTES, MAX_REQUEST_BYTES, MAX_SILENCE};

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count against [`MAX_HELD_BYTES`] until this is dropped.
#[derive(Default)]
pub struct Charge(usize);

impl Charge {
    /// Counts bytes that exist already, whether there is room or not.
    fn force(&mut self, bytes: usize) -> usize {
        self.0 += bytes;
        HELD_BYTES.fetch_add(bytes, Relaxed) + bytes
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        if self.force(bytes) > MAX_HELD_BYTES {
            let limit = MAX_HELD_BYTES >> 20;
            fail!(
                Overloaded,
                "the requests in progress hold {limit} MiB: try again later"
            );
        }
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0, Relaxed);
    }
}

#[derive(Default)]
struct Held(Vec<u8>, Charge);

impl Held {
    fn append(&mut self, piece: &[u8]) -> Result<()> {
        check_size((self.0.len() + piece.len()) as u64)?;
        self.1.add(piece.len())?;
        self.0.extend_from_slice(piece);
        Ok(())
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// An answer, which is counted until its client has taken it.
pub fn held(bytes: Vec<u8>) -> Bytes {
    let mut charge = Charge::default();
    charge.force(bytes.len());
    Bytes::from_owner(Held(bytes, charge))
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_REQUEST_BYTES as u64 {
        let limit = MAX_REQUEST_BYTES >> 20;
        fail!(
            TooLarge,
            "the request is larger than the limit of {limit} MiB"
        );
    }
    Ok(())
}

/// A body that is still to be read.
pub struct Upload(Option<Incoming>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }

    /// All of it, decompressed as the header `Content-Encoding` says.
    pub async fn read(mut self, encoding: Option<&HeaderValue>) -> Result<Bytes> {
        let mut whole = Held::default();
        while let Some(body) = self.0.as_mut().filter(|body| !body.is_end_stream()) {
            check_size(body.size_hint().lower())?;
            match timeout(MAX_SILENCE, body.frame()).await {
                Ok(Some(Ok(frame))) => whole.append(frame.data_ref().map_or(&[], |it| it))?,
                Ok(Some(Err(error))) => fail!(Invalid, "cannot read the request: {error}"),
                Ok(None) => self.0 = None,
                Err(_) => fail!(Invalid, "no more of the request came for {MAX_SILENCE:?}"),
            }
        }

        let whole = match encoding.map_or(&b"identity"[..], HeaderValue::as_bytes) {
            b"identity" => whole,
            b"gzip" => decompress(MultiGzDecoder::new(whole.as_ref()))?,
            b"deflate" => decompress(ZlibDecoder::new(whole.as_ref()))?,
            _ => fail!(Invalid, "Content-Encoding must be gzip or deflate"),
        };
        Ok(Bytes::from_owner(whole))
    }
}

/// Most clients read no answer until they have sent everything, and would see a broken connection
/// in place of a refusal. So the rest is read for a while, and thrown away.
impl Drop for Upload {
    fn drop(&mut self) {
        const LINGER: Duration = Duration::from_secs(5);
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            tokio::spawn(timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}

fn decompress(mut decoder: impl Read) -> Result<Held> {
    let damaged = |error| Kind::Invalid.because(format!("cannot decompress the request: {error}"));
    compute(MAX_REQUEST_BYTES, || {
        let (mut whole, mut piece) = (Held::default(), [0; 16 << 10]);
        loop {
            match decoder.read(&mut piece).map_err(damaged)? {
                0 => return Ok(whole),
                length => whole.append(&piece[..length])?,
            }
        }
    })
}
