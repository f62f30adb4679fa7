//! Passes file descriptors to a worker, one to a packet.
//!
//! A packet is sent before the message that speaks of it, and at most two are ever unread. So sending never blocks.

use super::wire::VERSION;
use rustix::{
    cmsg_space,
    io::retry_on_intr,
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
};
use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

/// A packet is these four bytes and then the sender's version, in every version.
const MAGIC: [u8; 4] = *b"wtzd";

pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub fn send(socket: impl AsFd, file: impl AsFd) -> io::Result<()> {
    let (mut space, files) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let packet = [MAGIC, VERSION.to_le_bytes()];
    sendmsg(socket, &[IoSlice::new(packet.as_flattened())], &mut control, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
    Ok(())
}

/// Takes the packet that is waiting, and returns the sender's version with the descriptor.
pub fn receive(socket: impl AsFd) -> io::Result<(u32, OwnedFd)> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut packet = [[0; 4]; 2];
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(packet.as_flattened_mut())], &mut control, flags))?;
    if packet[0] != MAGIC {
        return Err(io::Error::other("the packet is not from a wootz driver"));
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let file = file.ok_or_else(|| io::Error::other("no descriptor arrived: too many files may be open"))?;
    Ok((u32::from_le_bytes(packet[1]), file))
}
