use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports that systems give to outgoing connections, so none is taken while its server is down.
const CANDIDATES: Range<u16> = 10_000..32_000;

/// A loopback TCP port that no other test will choose while this value lives, even if nothing listens on it.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: it works across processes and ends with its owner.
    _lock: UdpSocket,
}

impl Port {
    /// Finds a free one.
    pub fn reserve() -> io::Result<Self> {
        let claim = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        (0..1000)
            .find_map(|_| claim(fastrand::u16(CANDIDATES)))
            .ok_or_else(|| io::Error::other("no loopback port is free"))
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
