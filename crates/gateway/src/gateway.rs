//! What all requests share, and who may send them.

use std::env::{self, VarError};

use anyhow::{Context, ensure};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, ORIGIN};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use crate::failure::{Result, fail};
use crate::folder::Folder;
use crate::options::Options;
use crate::repository::Repository;

pub struct Gateway {
    pub repository: Repository,
    /// Becomes true at SIGTERM.
    pub is_draining: watch::Sender<bool>,
    api_key: Option<String>,
}

impl Gateway {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let folder = Folder::new(&options.models)?;
        Ok(Self {
            api_key: api_key(options)?,
            repository: Repository::open(folder, options.devices(), options.max_queue)?,
            is_draining: watch::Sender::new(false),
        })
    }

    pub fn is_ready(&self) -> bool {
        !*self.is_draining.borrow() && self.repository.has_a_device()
    }

    pub async fn until_draining(&self) {
        let _ = self.is_draining.subscribe().wait_for(|&it| it).await;
    }

    pub fn has_api_key(&self) -> bool {
        self.api_key.is_some()
    }

    pub fn authorize(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = &self.api_key else {
            // Any web page can make its reader's browser post to loopback.
            if headers.contains_key(ORIGIN) {
                fail!(
                    Unauthenticated,
                    "a gateway with no API key takes no request from a web page"
                );
            }
            return Ok(());
        };
        let header = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => {
                match given.trim().as_bytes().ct_eq(key.as_bytes()).into() {
                    true => Ok(()),
                    false => fail!(Unauthenticated, "the API key is wrong"),
                }
            }
            _ => fail!(
                Unauthenticated,
                "send the API key as `Authorization: Bearer KEY`"
            ),
        }
    }
}

fn api_key(options: &Options) -> anyhow::Result<Option<String>> {
    let key = match (&options.api_key_file, env::var("MICROTOME_API_KEY")) {
        (Some(path), _) => std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the API key from {}", path.display()))?,
        (None, Err(VarError::NotPresent)) => return Ok(None),
        (None, key) => key.ok().unwrap_or_default(),
    };
    let key = key.trim_start_matches('\u{feff}').trim();
    ensure!(
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "the API key must be one word of printable ASCII, and not empty"
    );
    Ok(Some(key.to_owned()))
}
