//! Queries the kernel about one socket, through `sock_diag(7)`. The kernel replies during the call, so nothing blocks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
const NLM_F_REQUEST: u16 = 1;
const NLMSG_ERROR: u16 = 2;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const IPPROTO_TCP: u8 = 6;
const ANY_STATE: [u8; 4] = [0xff; 4];
const NO_COOKIE: [u8; 8] = [0xff; 8];
/// The loopback interface. Naming it also finds a client that has bound its socket to that interface.
const LOOPBACK_INDEX: u32 = 1;
/// `UDIAG_SHOW_PEER`, `UDIAG_SHOW_RQLEN` and `UDIAG_SHOW_UID`.
const UNIX_SHOW_FLAGS: u32 = 0x04 | 0x10 | 0x40;
const INET_MESSAGE_BYTES: usize = 72;
const INET_DIAG_CGROUP_ID: u16 = 21;
const UNIX_MESSAGE_BYTES: usize = 16;
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_DIAG_RQLEN: u16 = 4;
const UNIX_DIAG_UID: u16 = 7;

/// A `sock_diag` socket. It reports uids as they are in the user namespace that opened it.
pub struct Diag(pub OwnedFd);

pub struct Socket {
    /// The owner's uid, or `None` once its program has closed the socket. The kernel may then report uid 0, which does
    /// not mean root.
    pub owner: Option<u32>,
    /// Bytes that the socket has received and its program has not read.
    pub unread: u32,
    /// Bytes that its program has written, and the other end has not received.
    pub unsent: u32,
    /// These two are known only for TCP, and the id of the cgroup in which it was made only from Linux 5.8 on.
    pub inode: u32,
    pub cgroup: Option<u64>,
}

impl Diag {
    pub fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        Ok(Self(rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// The socket on this machine that is bound to `from` and connected to `to`.
    pub fn tcp(&mut self, from: SocketAddr, to: SocketAddr) -> io::Result<Socket> {
        // The kernel lists a connection between v4-mapped addresses under IPv4.
        let [from_ip, to_ip] = [from, to].map(|address| address.ip().to_canonical());
        let family = if from_ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let ports = [from.port().to_be_bytes(), to.port().to_be_bytes()].concat();
        // `struct inet_diag_req_v2`, answered by `struct inet_diag_msg`.
        let reply = self.query(&[
            &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
            &ANY_STATE,
            &ports,
            &padded(from_ip),
            &padded(to_ip),
            &LOOPBACK_INDEX.to_ne_bytes(),
            &NO_COOKIE,
        ])?;
        // If the connection is gone, the kernel describes whoever listens on `from` instead.
        if reply.get(4..8) != Some(&ports) {
            return Err(Errno::NOENT.into());
        }
        let word = |at| bytes_at(&reply, at).map(u32::from_ne_bytes);
        let (unread, unsent, uid, inode) = (word(56)?, word(60)?, word(64)?, word(68)?);
        let cgroup = attribute(&reply, INET_MESSAGE_BYTES, INET_DIAG_CGROUP_ID).map(u64::from_ne_bytes).ok();
        Ok(Socket { owner: (inode != 0).then_some(uid), unread, unsent, inode, cgroup })
    }

    /// The other end of the Unix socket that has this inode.
    pub fn unix_peer(&mut self, inode: u32) -> io::Result<Socket> {
        let word = |reply: &[u8], name| attribute(reply, UNIX_MESSAGE_BYTES, name).map(u32::from_ne_bytes);
        let peer = word(&self.unix(inode)?, UNIX_DIAG_PEER)?;
        let reply = self.unix(peer)?;
        let (owner, unread) = (word(&reply, UNIX_DIAG_UID).ok(), word(&reply, UNIX_DIAG_RQLEN)?);
        Ok(Socket { owner, unread, unsent: 0, inode: peer, cgroup: None })
    }

    fn unix(&mut self, inode: u32) -> io::Result<Vec<u8>> {
        // `struct unix_diag_req`, answered by `struct unix_diag_msg` and attributes.
        let head = [AddressFamily::UNIX.as_raw() as u8, 0, 0, 0];
        self.query(&[&head, &ANY_STATE, &inode.to_ne_bytes(), &UNIX_SHOW_FLAGS.to_ne_bytes(), &NO_COOKIE])
    }

    fn query(&mut self, fields: &[&[u8]]) -> io::Result<Vec<u8>> {
        let (body, mut buffer) = (fields.concat(), [0; 512]);
        let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
        let (kind, flags) = (SOCK_DIAG_BY_FAMILY.to_ne_bytes(), NLM_F_REQUEST.to_ne_bytes());
        // An inherited socket may hold a reply that the previous daemon died before reading.
        while rustix::net::recv(&self.0, &mut buffer, RecvFlags::DONTWAIT).is_ok() {}
        rustix::net::send(
            &self.0,
            &[&length[..], &kind, &flags, &[0; 8], &body].concat(),
            SendFlags::DONTWAIT,
        )?;
        let (count, _) = rustix::net::recv(&self.0, &mut buffer, RecvFlags::DONTWAIT)?;
        let reply = buffer.get(HEADER_BYTES..count).ok_or(io::ErrorKind::InvalidData)?;
        match u16::from_ne_bytes(bytes_at(&buffer, 4)?) {
            SOCK_DIAG_BY_FAMILY => Ok(reply.into()),
            NLMSG_ERROR => Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(bytes_at(reply, 0)?))),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn padded(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> io::Result<[u8; N]> {
    Ok(*bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or(io::ErrorKind::InvalidData)?)
}

/// The start of one of the attributes that begin at `at`.
fn attribute<const N: usize>(reply: &[u8], mut at: usize, wanted: u16) -> io::Result<[u8; N]> {
    while u16::from_ne_bytes(bytes_at(reply, at + 2)?) != wanted {
        at += usize::from(u16::from_ne_bytes(bytes_at(reply, at)?)).next_multiple_of(4).max(4);
    }
    bytes_at(reply, at + 4)
}

#[cfg(test)]
#[test]
fn a_socket_that_is_closed_or_only_listens_has_no_owner() {
    use std::net::{TcpListener, TcpStream};

    let (listener, mut diag) = (TcpListener::bind("127.0.0.1:0").unwrap(), Diag::open().unwrap());
    let to = listener.local_addr().unwrap();
    let client = TcpStream::connect(to).unwrap();
    let (_accepted, from) = listener.accept().unwrap();
    client.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(diag.tcp(from, to).unwrap().owner, Some(rustix::process::geteuid().as_raw()));
    drop(client);
    // Another test's child may hold a copy of it until its exec.
    assert!((0..1_000_000).any(|_| diag.tcp(from, to).unwrap().owner.is_none()));
    assert!(diag.tcp(to, "127.0.0.1:1".parse().unwrap()).is_err());
}
