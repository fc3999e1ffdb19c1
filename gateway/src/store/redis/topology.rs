//! Finds the Redis to talk to: one server, the master that sentinels name, or a Redis Cluster.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisFuture, RedisResult, TlsCertificates, Value,
};

use crate::config::{ClientTls, Cluster, FilePath, Sentinel, read_pem};

/// For one node, so that one that is down leaves time for the others.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);

type Address = (String, u16);

pub(super) enum Topology {
    Single(Box<Client>),
    Watched(Box<Watched>),
    Sharded(Box<ClusterClient>),
}

pub(super) struct Watched {
    /// The one that answered last comes first, and its connection is kept.
    sentinels: Vec<Client>,
    asking: Option<MultiplexedConnection>,
    name: String,
    login: RedisConnectionInfo,
    master: Option<Address>,
}

#[derive(Clone)]
pub(super) enum Connection {
    Node(MultiplexedConnection),
    Sharded(ClusterConnection),
}

impl Topology {
    pub fn new(cluster: &Cluster) -> RedisResult<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let nodes =
            cluster.redis.iter().map(|url| Ok(url.expose().into_connection_info()?.set_tcp_settings(tcp.clone())));
        let nodes = nodes.collect::<RedisResult<Vec<_>>>()?;
        let certificates =
            certificates(&cluster.redis_tls).map_err(|cause| (ErrorKind::InvalidClientConfig, "TLS", cause))?;
        if cluster.redis_cluster {
            let builder = ClusterClient::builder(nodes).tcp_settings(tcp).connection_timeout(NODE_TIMEOUT).retries(2);
            let builder = builder.min_retry_wait(10).max_retry_wait(100);
            let client = certificates.into_iter().fold(builder, |builder, some| builder.certs(some)).build()?;
            return Ok(Self::Sharded(Box::new(client)));
        }
        let open = |node: ConnectionInfo| match &certificates {
            Some(certificates) => Client::build_with_tls(node, certificates.clone()),
            None => Client::open(node),
        };
        let mut clients = nodes.into_iter().map(open).collect::<RedisResult<Vec<_>>>()?;
        Ok(match &cluster.sentinel {
            Some(sentinel) => Self::Watched(Box::new(Watched::new(clients, sentinel))),
            None => Self::Single(Box::new(clients.pop().ok_or((ErrorKind::InvalidClientConfig, "no URL is given"))?)),
        })
    }

    pub async fn connect(&mut self) -> RedisResult<Connection> {
        Ok(match self {
            Self::Single(client) => Connection::Node(open(client).await?),
            Self::Watched(watched) => Connection::Node(watched.connect().await?),
            Self::Sharded(client) => Connection::Sharded(client.get_async_connection().await?),
        })
    }

    /// During and after a failover the old master may go on answering, but what it is sent then is lost.
    pub async fn has_moved(&mut self) -> RedisResult<bool> {
        match self {
            Self::Watched(watched) => Ok(watched.ask().await? != watched.master),
            _ => Ok(false),
        }
    }
}

impl Watched {
    fn new(sentinels: Vec<Client>, settings: &Sentinel) -> Self {
        let mut login = RedisConnectionInfo::default().set_db(settings.db.into());
        if let Some(username) = &settings.username {
            login = login.set_username(username);
        }
        if let Some(password) = &settings.password {
            login = login.set_password(password.expose());
        }
        Self { sentinels, asking: None, name: settings.master.clone(), login, master: None }
    }

    /// The master is reached the way that the sentinels are, with or without TLS.
    async fn connect(&mut self) -> RedisResult<MultiplexedConnection> {
        let replacing = (ErrorKind::MasterNameNotFoundBySentinel, "the sentinels are replacing the master");
        let master = self.ask().await?.ok_or(replacing)?;
        let sentinel = self.sentinels[0].get_connection_info().clone();
        let mut address = sentinel.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = master.clone(),
            plain => *plain = ConnectionAddr::Tcp(master.0.clone(), master.1),
        }
        let connection =
            open(&Client::open(sentinel.set_addr(address).set_redis_settings(self.login.clone()))?).await?;
        self.master = Some(master);
        Ok(connection)
    }

    /// There is no master from the start of a failover until a replica is promoted.
    async fn ask(&mut self) -> RedisResult<Option<Address>> {
        let mut outcome = Err((ErrorKind::EmptySentinelList, "no sentinel is given").into());
        for _ in 0..self.sentinels.len() {
            // Rotated before the wait, so that a sentinel that hangs until we give up is not asked first again.
            let sentinel = self.sentinels[0].clone();
            self.sentinels.rotate_left(1);
            outcome = self.ask_one(&sentinel).await;
            if outcome.is_ok() {
                self.sentinels.rotate_right(1);
                break;
            }
        }
        outcome
    }

    async fn ask_one(&mut self, sentinel: &Client) -> RedisResult<Option<Address>> {
        let mut connection = match self.asking.take() {
            Some(connection) => connection,
            None => open(sentinel).await?,
        };
        connection.set_response_timeout(NODE_TIMEOUT);
        let master: Option<_> =
            redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(&self.name).query_async(&mut connection).await?;
        let unknown = (ErrorKind::MasterNameNotFoundBySentinel, "the sentinels do not know `cluster.sentinel.master`");
        let (host, port): Address = master.ok_or(unknown)?;
        // This describes the old master until the failover has ended.
        let state: HashMap<String, String> =
            redis::cmd("SENTINEL").arg("master").arg(&self.name).query_async(&mut connection).await?;
        self.asking = Some(connection);
        let field = |name| state.get(name).map_or("", String::as_str);
        let is_outgoing =
            field("flags").contains("failover_in_progress") && field("ip") == host && field("port").parse() == Ok(port);
        Ok((!is_outgoing).then_some((host, port)))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Node(connection) => connection.req_packed_command(command),
            Self::Sharded(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Node(connection) => connection.req_packed_commands(pipeline, offset, count),
            Self::Sharded(connection) => connection.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Node(connection) => connection.get_db(),
            Self::Sharded(connection) => connection.get_db(),
        }
    }
}

/// The link sets the time limit on answers.
async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(NODE_TIMEOUT)).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn certificates(tls: &ClientTls) -> Result<Option<TlsCertificates>, String> {
    let read = |file: &Option<FilePath>| file.as_ref().map(read_pem).transpose();
    let (root_cert, identity) = (read(&tls.ca)?, read(&tls.cert)?.zip(read(&tls.key)?));
    let client_tls = identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok((root_cert.is_some() || client_tls.is_some()).then_some(TlsCertificates { client_tls, root_cert }))
}
