//! As much of HTTP as a scraper needs: one `GET` on each connection.
//!
//! A client can hold only one thread, a few kilobytes and a few seconds, and only so many at once.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use microtome_os::thread;

use crate::connections::{Connection, Connections};

pub(super) const OK: &str = "200 OK";
pub(super) const NOT_FOUND: &str = "404 Not Found";
pub(super) const UNAVAILABLE: &str = "503 Service Unavailable";
const BAD_REQUEST: &str = "400 Bad Request";
const NOT_ALLOWED: &str = "405 Method Not Allowed";

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 128;
/// How long a request may take to arrive, and then its response to leave.
const TIMEOUT: Duration = Duration::from_secs(5);
/// While the process is out of descriptors, `accept` fails at once, and would spin without this.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub(super) fn text(status: &'static str, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n"),
        }
    }
}

/// Starts a thread that answers each request with what `route` makes of its path.
pub(super) fn serve(
    listener: TcpListener,
    route: impl Fn(&str) -> Response + Send + Sync + 'static,
) -> io::Result<()> {
    let route = Arc::new(route);
    let mut connections = Connections::new("the metrics port", MAX_CONNECTIONS);
    let accept = move || {
        for connection in listener.incoming() {
            match connection {
                Ok(stream) => {
                    let route = route.clone();
                    let respond = move |client: &_| drop(answer(client, &*route));
                    connections.serve(stream, "microtome-http", respond);
                }
                Err(_) => std::thread::sleep(RETRY_DELAY),
            }
        }
    };
    thread::spawn("microtome-http", accept).map(drop)
}

fn answer(client: &Connection<TcpStream>, route: &impl Fn(&str) -> Response) -> io::Result<()> {
    let mut stream = &client.stream;
    let request = read_request(stream)?;
    let method = request.as_ref().map(|(method, _)| &**method);
    let response = match (method, &request) {
        (Some("GET" | "HEAD"), Some((_, path))) => client
            .work(|| route(path))
            .ok_or(ErrorKind::ConnectionAborted)?,
        (Some(_), _) => Response::text(NOT_ALLOWED, "only GET and HEAD are served"),
        (None, _) => Response::text(BAD_REQUEST, "this is not an HTTP/1 request of up to 16 KiB"),
    };

    let mut message = format!(
        "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        response.status,
        response.content_type,
        response.body.len()
    );
    if method != Some("HEAD") {
        message.push_str(&response.body);
    }

    let deadline = Instant::now() + TIMEOUT;
    let mut left = message.as_bytes();
    while !left.is_empty() {
        stream.set_write_timeout(Some(time_until(deadline)?))?;
        left = &left[stream.write(left)?..];
    }
    Ok(())
}

/// The method, and the path without its query. `None` if the request is malformed or too long.
fn read_request(mut stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let deadline = Instant::now() + TIMEOUT;
    let (mut bytes, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);

    while length < bytes.len() {
        stream.set_read_timeout(Some(time_until(deadline)?))?;
        match stream.read(&mut bytes[length..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }

        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request
                    .method
                    .map(str::to_owned)
                    .zip(path.map(str::to_owned)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

fn time_until(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    left.ok_or_else(|| ErrorKind::TimedOut.into())
}
