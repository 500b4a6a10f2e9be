//! `serve --metrics`: Prometheus metrics and a health route. It queries the daemon as an operator does.

mod address;
mod families;
mod http;

use std::net::SocketAddr;
use std::time::Duration;

use microtome_abi::operator::{Command, VfInfo, VfState};
use prometheus::TextEncoder;

use self::http::Response;
use crate::Error;
use crate::daemon::DaemonHandle;

/// A daemon that takes longer than this to list its VFs is not healthy.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves `address` until the process ends, and returns the address that it has bound.
pub(crate) fn start(address: &str, daemon: DaemonHandle) -> Result<SocketAddr, Error> {
    let serve = || {
        let listener = address::listen(address)?;
        let bound = listener.local_addr()?;
        http::serve(listener, move |path| route(path, &daemon)).map(|()| bound)
    };
    let action = format!("serve metrics on {address:?}, which must be a free HOST:PORT");
    serve().map_err(Error::cannot(action))
}

fn route(path: &str, daemon: &DaemonHandle) -> Response {
    let (command, respond): (_, fn(&[VfInfo]) -> Response) = match path {
        "/metrics" => (Command::Watch(()), metrics),
        "/healthz" => (Command::List(()), health),
        _ => return Response::text(http::NOT_FOUND, "the routes are /metrics and /healthz"),
    };
    match daemon.ask(command, ANSWER_TIMEOUT) {
        Some(response) => respond(&response.vfs),
        None => Response::text(http::UNAVAILABLE, "the daemon does not answer"),
    }
}

fn metrics(vfs: &[VfInfo]) -> Response {
    match TextEncoder::new().encode_to_string(&families::gather(vfs)) {
        Ok(body) => Response {
            status: http::OK,
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            body,
        },
        Err(error) => Response::text(http::UNAVAILABLE, &error.to_string()),
    }
}

fn health(vfs: &[VfInfo]) -> Response {
    let complaint = |vf: &VfInfo| match vf.state() {
        VfState::Failed => Some(format!("VF {} has failed", vf.id)),
        _ if vf.is_recovering => Some(format!("VF {} has lost its worker", vf.id)),
        _ => None,
    };
    let lines = Vec::from_iter(vfs.iter().filter_map(complaint));
    match lines.is_empty() {
        true => Response::text(http::OK, "ok"),
        false => Response::text(http::UNAVAILABLE, &lines.join("\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_vf_that_has_failed_or_lost_its_worker_is_unhealthy() {
        let vf = |id, state: VfState| VfInfo {
            id,
            state: state.into(),
            ..VfInfo::default()
        };
        let mut vfs = vec![vf(1, VfState::Assigned), vf(2, VfState::Resetting)];
        assert_eq!(health(&vfs).status, http::OK);

        vfs.push(vf(3, VfState::Failed));
        let response = health(&vfs);
        assert_eq!(response.status, http::UNAVAILABLE);
        assert_eq!(response.body, "VF 3 has failed\n");

        vfs[1].is_recovering = true;
        let response = health(&vfs[..2]);
        assert_eq!(response.status, http::UNAVAILABLE);
        assert_eq!(response.body, "VF 2 has lost its worker\n");
    }
}
