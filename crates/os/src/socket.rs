//! Unix sockets that carry file descriptors, and never raise `SIGPIPE` in their host.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The most descriptors that travel with one message.
pub const MAX_FILES: usize = 64;

const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

/// Sends all of `bytes`, with `files` attached to the first of them.
pub fn send(socket: impl AsFd, mut bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }

    while !bytes.is_empty() {
        let parts = [IoSlice::new(bytes)];
        let sent = retry_on_intr(|| {
            rustix::net::sendmsg(&socket, &parts, &mut ancillary, SendFlags::NOSIGNAL)
        })?;
        bytes = &bytes[sent..];
        ancillary.clear();
    }
    Ok(())
}

/// Fills `bytes`, and adds the descriptors that came with them to `files`, up to [`MAX_FILES`].
pub fn receive(
    socket: impl AsFd,
    mut bytes: &mut [u8],
    files: &mut Vec<OwnedFd>,
) -> io::Result<()> {
    while !bytes.is_empty() {
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(bytes)];
            rustix::net::recvmsg(&socket, parts, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
                files.truncate(MAX_FILES);
            }
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes = &mut bytes[received.bytes..];
    }
    Ok(())
}

/// Calls `action` with a name for `path` that fits a socket address, however deep its folder is.
pub fn with_short_path<T>(
    path: &Path,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    const ADDRESS_BYTES: usize = 108;

    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() >= ADDRESS_BYTES => {
            let folder = File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open(folder)?;
            action(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => action(path),
    }
}
