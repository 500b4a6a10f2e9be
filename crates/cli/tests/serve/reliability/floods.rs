//! Crowds of connections to each socket of the test's own daemon.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use microtome::{Device, ErrorKind};
use rustix::process::{Resource, Rlimit};

use super::footprint::Footprint;
use super::stage::{NEIGHBOUR, Stage, VICTIM};
use super::workload::Habit;
use crate::support::{Daemon, WATCHDOG};

const CROWD: usize = 1000;
/// More than the daemon keeps of any kind of connection.
const MAX_KEPT: u64 = 300;

/// The body of the daemon's answer, which must be a success.
pub fn get(daemon: &Daemon, path: &str) -> String {
    let mut stream = TcpStream::connect(daemon.metrics.unwrap()).unwrap();
    stream.set_read_timeout(Some(WATCHDOG)).unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes())
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response:?}");
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// Most say nothing. Some talk nonsense, and some hang up at once.
fn crowd<S: Write>(stage: &mut Stage, connect: impl Fn(&Daemon) -> S) -> Vec<S> {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();

    let member = |_| {
        let mut stream = connect(&stage.daemon);
        if stage.random.u8(..4) == 0 {
            let mut noise = vec![0; stage.random.usize(1..100)];
            stage.random.fill(&mut noise);
            // The daemon may have hung up already.
            let _ = stream.write_all(&noise);
        }
        (stage.random.u8(..8) > 0).then_some(stream)
    };
    (0..CROWD).filter_map(member).collect()
}

/// While a crowd stays, everybody else is served and the daemon holds only so much for it.
fn flood<S: Write>(stage: &mut Stage, connect: impl Fn(&Daemon) -> S) {
    let mut operator = stage.daemon.operator();
    operator.vfs().unwrap();
    let before = Footprint::of(stage.daemon.pid());
    let _crowd = crowd(stage, connect);

    // An operator who came first has kept its connection.
    stage.time("vf reset", |_| operator.reset_vf(VICTIM).unwrap());
    stage.time("a newcomer is answered behind a flood", |daemon| {
        assert_eq!(get(daemon, "/healthz"), "ok\n");
        let refusal = Device::open(&daemon.options(NEIGHBOUR)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Busy, "{refusal}");
        assert_eq!(daemon.vfs().len(), 2);
    });

    let during = Footprint::of(stage.daemon.pid());
    assert!(
        during.files < before.files + MAX_KEPT && during.threads < before.threads + MAX_KEPT,
        "the daemon went from {before} to {during}"
    );
    operator.vfs().unwrap();
    let mut newcomer = stage.start_victim(Habit::Mixed);
    assert!(newcomer.is_served());
    stage.dismiss_victim(newcomer);
    stage.assert_neighbour_is_served();
}

pub fn flood_neighbours_socket(stage: &mut Stage) {
    flood(stage, |daemon| {
        UnixStream::connect(daemon.socket(NEIGHBOUR)).unwrap()
    });
}

pub fn flood_admin_socket(stage: &mut Stage) {
    flood(stage, |daemon| {
        UnixStream::connect(daemon.path("run/admin.sock")).unwrap()
    });
}

pub fn flood_metrics_port(stage: &mut Stage) {
    flood(stage, |daemon| {
        TcpStream::connect(daemon.metrics.unwrap()).unwrap()
    });
}

/// Whoever comes first is the tenant, so the VF changes hands as its crowd talks nonsense.
pub fn flood_free_vf(stage: &mut Stage) {
    let _crowd = crowd(stage, |daemon| {
        UnixStream::connect(daemon.socket(VICTIM)).unwrap()
    });
    stage.reset_victim();
    stage.assert_neighbour_is_served();
}
