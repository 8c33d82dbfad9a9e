use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use url::Url;

/// A loopback TCP proxy in front of a test's server, which breaks connections on request. Dropping it cuts them all.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    port: u16,
    links: Arc<Mutex<Links>>,
    listener: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Flow {
    Open,
    Stalled,
    Closed,
}

#[derive(Debug)]
struct Links {
    /// What a new connection meets.
    next: Flow,
    /// Dropping one of these closes its connection.
    open: Vec<watch::Sender<Flow>>,
}

impl Proxy {
    /// Starts forwarding to the host and port of `url`, on the caller's runtime.
    pub async fn start(url: &str) -> io::Result<Self> {
        let invalid = || io::Error::other("a proxy needs a URL with a host and a port");
        let mut url = Url::parse(url).map_err(io::Error::other)?;
        let target = format!("{}:{}", url.host_str().ok_or_else(invalid)?, url.port().ok_or_else(invalid)?);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = socket.local_addr()?.port();
        url.set_host(Some("127.0.0.1")).map_err(|_| invalid())?;
        url.set_port(Some(port)).map_err(|()| invalid())?;
        let links = Arc::new(Mutex::new(Links { next: Flow::Open, open: Vec::new() }));
        let listener = tokio::spawn(accept(socket, target, links.clone()));
        Ok(Self { url: url.into(), port, links, listener })
    }

    /// The server's URL, by way of the proxy.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections are open or stalled.
    pub fn connections(&self) -> usize {
        self.links.lock().open.iter().filter(|link| !link.is_closed()).count()
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.links.lock().open.clear();
    }

    /// Closes the present connections, and new ones as they arrive, until [`resume`](Self::resume).
    pub fn refuse(&self) {
        self.links.lock().next = Flow::Closed;
        self.cut();
    }

    /// Silently stops forwarding, on present and new connections, until [`resume`](Self::resume).
    pub fn stall(&self) {
        self.links.lock().next = Flow::Stalled;
        self.stall_existing();
    }

    /// Silently stops forwarding on the present connections only, as a firewall does that has forgotten them.
    pub fn stall_existing(&self) {
        self.set_present(Flow::Stalled);
    }

    /// Forwards everything again. Stalled connections carry on with nothing lost.
    pub fn resume(&self) {
        self.links.lock().next = Flow::Open;
        self.set_present(Flow::Open);
    }

    fn set_present(&self, flow: Flow) {
        self.links.lock().open.retain(|link| link.send(flow).is_ok());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.refuse();
    }
}

async fn accept(socket: TcpListener, target: String, links: Arc<Mutex<Links>>) {
    loop {
        let Ok((client, _)) = socket.accept().await else { continue };
        let mut links = links.lock();
        if links.next != Flow::Closed {
            let (link, flow) = watch::channel(links.next);
            links.open.retain(|link| !link.is_closed());
            links.open.push(link);
            tokio::spawn(steer(client, target.clone(), flow));
        }
    }
}

async fn steer(client: TcpStream, target: String, mut flow: watch::Receiver<Flow>) {
    let mut forwarding = std::pin::pin!(forward(client, target));
    loop {
        let open = *flow.borrow_and_update() == Flow::Open;
        tokio::select! {
            biased;
            changed = flow.changed() => if changed.is_err() { return },
            _ = &mut forwarding, if open => return,
        }
    }
}

async fn forward(mut client: TcpStream, target: String) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
