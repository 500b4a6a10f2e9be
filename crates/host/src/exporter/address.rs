//! From the value of `--metrics` to a listening socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// With the usual 128, a burst of connections would have the kernel drop a scraper's for a second.
const BACKLOG: i32 = 4096;

/// Listens on `HOST:PORT`. As in Prometheus's own programs, `:PORT` means every interface.
pub(super) fn listen(address: &str) -> io::Result<TcpListener> {
    let listener = match address.strip_prefix(':').map(str::parse) {
        Some(Ok(port)) => bind_every_interface(port)?,
        _ => TcpListener::bind(address)?,
    };
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// One socket for both IPv6 and IPv4, or for IPv4 alone on a kernel without IPv6.
fn bind_every_interface(port: u16) -> io::Result<TcpListener> {
    let (family, flags) = (AddressFamily::INET6, SocketFlags::CLOEXEC);
    let socket = match rustix::net::socket_with(family, SocketType::STREAM, flags, None) {
        Err(Errno::AFNOSUPPORT) => return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        socket => socket?,
    };

    // The default is the machine's `net.ipv6.bindv6only`.
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    Ok(socket.into())
}
