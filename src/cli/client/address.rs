//! An address where a daemon may listen, and the check that its listener can be trusted with the bearer.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs};

use rustix::io::Errno;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub enum Address {
    Port(SocketAddr),
    Socket(PathBuf),
}

/// A row of `/proc/net/tcp` or `tcp6`.
struct Listener {
    address: SocketAddr,
    user: u32,
}

impl Address {
    /// What to connect to, for a socket that is bound to `bound`.
    pub fn for_connecting_to(bound: SocketAddr) -> Vec<Self> {
        let ips = match bound.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![Ipv4Addr::LOCALHOST.into()],
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()],
            ip => vec![ip.to_canonical()],
        };
        ips.into_iter().map(|ip| Self::Port((ip, bound.port()).into())).collect()
    }

    pub fn is_on_this_machine(&self) -> bool {
        match self {
            Self::Port(address) => address.ip().is_loopback() || UdpSocket::bind((address.ip(), 0)).is_ok(),
            Self::Socket(_) => true,
        }
    }

    /// Fails unless root or this user listens there. systemd's sockets belong to whoever runs systemd, and any
    /// user can take an address that is free.
    pub fn check_listener(&self) -> io::Result<()> {
        let users = match self {
            // A socket unit may hold an address that does not exist yet, and then another machine would answer.
            Self::Port(_) if !self.is_on_this_machine() => return Err(Errno::ADDRNOTAVAIL.into()),
            Self::Port(address) => {
                let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
                listening_users(*address, &String::from_iter(tables))
            }
            Self::Socket(path) => {
                vec![rustix::net::sockopt::socket_peercred(UnixStream::connect(path)?)?.uid.as_raw()]
            }
        };
        match users.iter().find(|user| ![0, rustix::process::geteuid().as_raw()].contains(user)) {
            Some(user) => Err(io::Error::new(ErrorKind::AddrInUse, format!("user {user} listens there"))),
            None if users.is_empty() => Err(Errno::CONNREFUSED.into()),
            None => Ok(()),
        }
    }

    /// Sends a request, which makes systemd start a stopped service. Returns once the service answers.
    pub fn start_service(&self) -> io::Result<()> {
        fn send_request(mut stream: impl Read + Write) -> io::Result<()> {
            stream.write_all(b"HEAD /ui HTTP/1.0\r\n\r\n")?;
            stream.read_exact(&mut [0])
        }

        match self {
            Self::Port(address) => {
                let stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?;
                stream.set_read_timeout(Some(CONNECT_TIMEOUT)).and_then(|()| send_request(stream))
            }
            Self::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(CONNECT_TIMEOUT)).and_then(|()| send_request(stream))
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(address) => write!(f, "http://{address}"),
            Self::Socket(path) => path.display().fmt(f),
        }
    }
}

/// The owners of the sockets that a connection to `target` could reach. The kernel takes the closest match.
fn listening_users(target: SocketAddr, tables: &str) -> Vec<u32> {
    let listeners = tables.lines().filter_map(Listener::parse);
    let listeners = Vec::from_iter(listeners.filter(|it| it.address.port() == target.port()));
    let any_v4 = target.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
    let by_closeness = [Some(target.ip()), any_v4, Some(Ipv6Addr::UNSPECIFIED.into())].into_iter().flatten();
    let bound_to = |ip| listeners.iter().filter(move |it| it.address.ip().to_canonical() == ip);
    let mut users = by_closeness.map(|ip| Vec::from_iter(bound_to(ip).map(|it| it.user)));
    users.find(|users| !users.is_empty()).unwrap_or_default()
}

impl Listener {
    fn parse(row: &str) -> Option<Self> {
        const LISTENING: &str = "0A";
        let fields = Vec::from_iter(row.split_whitespace());
        let [_, local, _, LISTENING, _, _, _, user, ..] = fields[..] else { return None };
        let (ip, port) = local.split_once(':')?;
        // The address is printed as 32-bit words, each in the machine's byte order.
        let words = hex::decode(ip).ok()?;
        let words = words.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
        let bytes = Vec::from_iter(words.flat_map(u32::to_ne_bytes));
        let v6 = <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from);
        let ip = v6.or_else(|_| <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
        Some(Self { address: (ip, u16::from_str_radix(port, 16).ok()?).into(), user: user.parse().ok()? })
    }
}

#[cfg(all(test, target_endian = "little"))]
#[test]
fn the_closest_listener_gets_the_connection() {
    let rows = [
        ("0100007F:0050", "0A", 1),
        ("0000000000000000FFFF00000100007F:0050", "0A", 2),
        ("0200007F:0050", "01", 3),
        ("00000000:0050", "0A", 4),
        ("00000000000000000000000000000000:0050", "0A", 5),
        ("00000000000000000000000001000000:0051", "0A", 6),
    ];
    let table =
        String::from_iter(rows.map(|(at, state, user)| format!("0: {at} 0:0 {state} 0:0 0:0 0 {user} 0\n")));
    let users = |target: &str| listening_users(target.parse().unwrap(), &table);
    assert_eq!(
        ["127.0.0.1:80", "127.0.0.2:80", "[::1]:80", "[::1]:81", "127.0.0.1:81"].map(users),
        [&[1, 2][..], &[4], &[5], &[6], &[]]
    );
}
