//! The command line.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use microtome::{DeviceOptions, Precision};

const DEFAULT_PORTS: [u16; 2] = [8000, 8001];

/// Serves a folder of ONNX models over HTTP and gRPC
///
/// It speaks the Open Inference Protocol as Triton does, OpenAI's embeddings, and /embed and /rerank
/// as Text Embeddings Inference does. If MICROTOME_API_KEY is set, clients must send that key.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  microtome-gateway --models examples"
)]
pub struct Options {
    /// A folder for each model, as Triton or Hugging Face lays it out
    #[arg(long, value_name = "DIR")]
    pub models: PathBuf,

    /// PORT on loopback, :PORT on every address, or HOST:PORT. With neither this nor --grpc, they are 8000 and 8001
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,

    /// The same, for gRPC
    #[arg(long, value_name = "ADDR", value_parser = address)]
    grpc: Option<SocketAddr>,

    /// A file that holds the API key, in place of MICROTOME_API_KEY
    #[arg(long, value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,

    /// The certificate chain, in PEM. Every port then speaks only TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// The most requests that a model has at once [default: 64, or what it can begin in 0.1 s]
    #[arg(long, value_name = "COUNT")]
    pub max_queue: Option<NonZeroUsize>,

    /// A virtual function to run on. Repeat it for several [default: MICROTOME_VF]
    #[arg(long, value_name = "ID|SOCKET|PCI_ADDRESS", help_heading = "Where")]
    #[arg(conflicts_with_all = ["device", "memory", "precision"])]
    vf: Vec<String>,

    /// Run in this process, on `cpu` or on `cuda:N`
    #[arg(long, value_parser = device, help_heading = "Where")]
    device: Option<(String, DeviceOptions)>,

    /// The quota for models in this process, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Where")]
    memory: Option<u64>,

    /// How exactly this process computes: f32, bf16 on the CPU, or tf32 or f16 on a GPU
    #[arg(long, help_heading = "Where")]
    precision: Option<Precision>,
}

impl Options {
    /// The addresses to listen on, each with the name of its protocol.
    pub fn addresses(&self) -> Vec<(&'static str, SocketAddr)> {
        let addresses = match [self.http, self.grpc] {
            [None, None] => DEFAULT_PORTS.map(|port| Some(loopback(port))),
            named => named,
        };
        let named = ["HTTP", "gRPC"].into_iter().zip(addresses);
        named.filter_map(|(name, it)| Some((name, it?))).collect()
    }

    /// The devices to run on, each with its name in logs and metrics.
    pub fn devices(&self) -> Vec<(String, DeviceOptions)> {
        let vf = |name: &String| (format!("vf {name}"), DeviceOptions::vf(name));
        if !self.vf.is_empty() {
            return self.vf.iter().map(vf).collect();
        }
        let from_environment = std::env::var("MICROTOME_VF").ok();
        let (name, mut options) = match (&self.device, from_environment) {
            (Some(device), _) => device.clone(),
            (None, Some(name)) if !name.is_empty() => vf(&name),
            (None, _) => cpu(),
        };
        if let Some(bytes) = self.memory {
            options = options.memory(bytes);
        }
        if let Some(precision) = self.precision {
            options = options.precision(precision);
        }
        vec![(name, options)]
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok(loopback(port));
    }
    if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse) {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let found = text.to_socket_addrs().map(|mut all| all.next());
    let advice = "write a port, or an address such as 0.0.0.0:8000";
    let found = found.map_err(|error| format!("{error}: {advice}"))?;
    found.ok_or_else(|| advice.to_owned())
}

fn cpu() -> (String, DeviceOptions) {
    ("cpu".to_owned(), DeviceOptions::embedded().threads(0))
}

fn device(text: &str) -> Result<(String, DeviceOptions), &'static str> {
    match (text, text.strip_prefix("cuda:").map(str::parse)) {
        ("cpu", _) => Ok(cpu()),
        (_, Some(Ok(ordinal))) => Ok((text.to_owned(), DeviceOptions::cuda(ordinal))),
        _ => Err("write cpu, or cuda:0 for the first GPU"),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let units = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40), ("", 0)];
    let in_unit = |(unit, shift): (&str, u32)| {
        let count: u64 = text.strip_suffix(unit)?.trim_end().parse().ok()?;
        count.checked_mul(1 << shift)
    };
    (units.into_iter().find_map(in_unit)).ok_or("write a size such as 512MiB or 2GiB")
}
