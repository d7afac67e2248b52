//! Reaching the server: each host in turn, each of its addresses, and with or without TLS, as libpq does.
//!
//! The driver would try the hosts itself, but its timeout covers only the TCP handshake, so a host that accepts and
//! then says nothing would hide those after it.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use std::{error, fmt, io};

use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};

use super::conninfo::{Conninfo, Reason};
use super::link::Link;
use super::tls::Tls;
use crate::jobs::error::describe;

/// How long to wait for a server that says nothing.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

type Cause = Box<dyn error::Error + Send + Sync>;

pub(super) struct Server {
    info: Conninfo,
    /// What all the hosts have in common.
    config: Config,
    hosts: Vec<Host>,
    /// For each address.
    timeout: Duration,
    /// Dropped when no host can be reached, so that renewed certificates are read.
    tls: Mutex<Option<Tls>>,
}

struct Host {
    /// A name, an IP address or a socket's folder.
    name: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Server {
    pub(super) fn new(text: &str) -> Result<Server, Reason> {
        let info = Conninfo::parse(text)?;
        if let Some(key) = ["service", "requirepeer", "require_auth"].iter().find(|key| info.get(key).is_some()) {
            return Err(format!("{key} is not supported"));
        }
        info.choice("gssencmode", &["disable", "prefer"])?;
        let mut hosts = hosts(&info)?;
        if info.choice("load_balance_hosts", &["disable", "random"])? == Some("random") {
            let order = RandomState::new();
            hosts.sort_by_key(|host| order.hash_one((&host.name, host.port)));
        }
        let config = config(&info, hosts.len())?;
        let timeout = match config.get_connect_timeout() {
            Some(&timeout) => timeout.max(Duration::from_secs(2)),
            None => PATIENCE / hosts.len() as u32,
        };
        Ok(Server { tls: Mutex::new(Some(Tls::load(&info)?)), info, config, hosts, timeout })
    }

    /// Connects to the first host that will have us. The `options` for the server go after the user's.
    pub(super) async fn connect(&self, options: Option<&str>) -> Result<Link, Unreachable> {
        let mut failures = Unreachable(Vec::new());
        let loaded = self.tls.lock().clone();
        let tls = match loaded.map_or_else(|| Tls::load(&self.info), Ok) {
            Ok(tls) => tls,
            Err(reason) => return Err(Unreachable(vec![("TLS".to_owned(), reason.into())])),
        };
        for host in &self.hosts {
            let mut config = self.config_for(host);
            if let Some(options) = options {
                config.options(format!("{} {options}", self.config.get_options().unwrap_or_default()));
            }
            let mut fail = |cause| failures.add(host, cause);
            for address in host.resolve(self.timeout).await.map_err(&mut fail).unwrap_or_default() {
                match timeout(self.timeout, handshake(config.clone(), address, &tls, &mut fail)).await {
                    Ok(Some(link)) => {
                        *self.tls.lock() = Some(tls);
                        return Ok(link);
                    }
                    Ok(None) => {}
                    Err(_) => fail(silence(self.timeout).into()),
                }
            }
        }
        *self.tls.lock() = None;
        Err(failures)
    }

    fn config_for(&self, host: &Host) -> Config {
        let mut config = self.config.clone();
        let user = config.get_user().unwrap_or_default();
        let name = if host.name == default_host() { "localhost" } else { &host.name };
        if let Some(password) =
            self.info.password([name, &host.port.to_string(), config.get_dbname().unwrap_or(user), user])
        {
            config.password(password);
        }
        config.host(&host.name).port(host.port);
        config
    }
}

impl Host {
    /// A socket's folder has one address, which is `None`.
    async fn resolve(&self, limit: Duration) -> Result<Vec<Option<IpAddr>>, Cause> {
        if self.address.is_some() || self.name.starts_with('/') {
            return Ok(vec![self.address]);
        }
        let found = timeout(limit, lookup_host((&*self.name, self.port))).await.map_err(|_| silence(limit))??;
        Ok(found.map(|address| Some(address.ip())).collect())
    }
}

/// Tries one address in each way that `sslmode` allows.
async fn handshake(
    mut config: Config,
    address: Option<IpAddr>,
    tls: &Tls,
    fail: &mut impl FnMut(Cause),
) -> Option<Link> {
    // libpq never encrypts a Unix socket.
    let modes = if address.is_some() { tls.modes } else { &[SslMode::Disable] };
    if let Some(address) = address {
        config.hostaddr(address);
    }
    for &mode in modes {
        config.ssl_mode(mode);
        let result = match &tls.connector {
            Some(connector) => config.connect(connector.clone()).await.map(Link::new),
            None => config.connect(NoTls).await.map(Link::new),
        };
        match result {
            Ok(link) => return Some(link),
            Err(error) => {
                let is_down = error::Error::source(&error).is_some_and(|cause| cause.is::<io::Error>());
                fail(error.into());
                if is_down {
                    break;
                }
            }
        }
    }
    None
}

pub(super) fn silence(waited: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("the server did not answer within {waited:.0?}"))
}

fn default_host() -> &'static str {
    match () {
        () if !cfg!(unix) => "localhost",
        // Where Linux distributions put the socket. PostgreSQL's own default is /tmp.
        () if Path::new("/var/run/postgresql").is_dir() => "/var/run/postgresql",
        () => "/tmp",
    }
}

fn hosts(info: &Conninfo) -> Result<Vec<Host>, Reason> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|key| info.list(key));
    let count = names.len().max(addresses.len()).max(1);
    if [&names, &addresses].iter().any(|list| ![0, count].contains(&list.len()))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err("host, hostaddr and port have different numbers of values".to_owned());
    }
    let host = |place: usize| {
        let [name, address, port] = [&names, &addresses, &ports]
            .map(|list| list.get(place).or(list.first()).copied().filter(|value| !value.is_empty()));
        Ok(Host {
            name: name.or(address).unwrap_or(default_host()).to_owned(),
            address: address.map(str::parse).transpose().map_err(|_| "hostaddr is not an IP address")?,
            port: port.map_or(Ok(5432), str::parse).map_err(|_| "a port is not a number up to 65535")?,
        })
    };
    (0..count).map(host).collect()
}

/// The settings that the driver has, which it checks itself.
fn config(info: &Conninfo, hosts: usize) -> Result<Config, Reason> {
    let any = ["any", "read-write", "primary", "read-only", "standby"];
    let sessions = match info.choice("target_session_attrs", &any)?.unwrap_or("any") {
        "read-only" | "standby" => "read-only",
        "any" if hosts == 1 => "any",
        // A standby is of no use while another host can take writes.
        _ => "read-write",
    };
    let user = info.get("user").map(str::to_owned).or_else(|| whoami::username().ok());
    let renamed = [
        ("application_name", info.get("application_name").or(info.get("fallback_application_name"))),
        ("channel_binding", info.choice("channel_binding", &["disable", "prefer", "require"])?),
        ("keepalives_retries", info.get("keepalives_count")),
        ("sslnegotiation", info.choice("sslnegotiation", &["postgres", "direct"])?),
        ("target_session_attrs", Some(sessions)),
        ("user", user.as_deref()),
    ];
    let same = [
        "connect_timeout",
        "dbname",
        "keepalives",
        "keepalives_idle",
        "keepalives_interval",
        "options",
        "tcp_user_timeout",
    ];
    let quote = |(key, value): (&str, Option<&str>)| {
        Some(format!("{key}='{}' ", value?.replace('\\', r"\\").replace('\'', r"\'")))
    };
    let text: String = renamed.into_iter().chain(same.map(|key| (key, info.get(key)))).filter_map(quote).collect();
    text.parse().map_err(|error: tokio_postgres::Error| error::Error::source(&error).unwrap_or(&error).to_string())
}

/// Where each attempt went, and why it failed. The last cause is the source.
#[derive(Debug)]
pub(super) struct Unreachable(Vec<(String, Cause)>);

impl Unreachable {
    fn add(&mut self, host: &Host, cause: Cause) {
        let place = format!("{} port {}", host.name, host.port);
        self.0.retain(|(other, earlier)| *other != place || describe(&**earlier) != describe(&*cause));
        self.0.push((place, cause));
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(((last, _), earlier)) = self.0.split_last() else { return f.write_str("no host has an address") };
        earlier.iter().try_for_each(|(place, cause)| write!(f, "{place}: {}; ", describe(&**cause)))?;
        f.write_str(last)
    }
}

impl error::Error for Unreachable {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&*self.0.last()?.1)
    }
}
