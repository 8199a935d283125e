//! A connection to whichever server holds the quotas now.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo, SingleNodeRoutingInfo};
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, FromRedisValue, RedisResult, ScriptInvocation,
    Value,
};
use tokio::time::Instant;

use super::address::Address;
use crate::store::StoreError;

/// Short enough to leave time for a second try, or for the next host.
const STEP: Duration = Duration::from_millis(900);
/// After a failover the old master takes writes for some seconds more, so Sentinel is asked often.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Link {
    connection: Connection,
    /// What Sentinel said, and when.
    master: Option<(Sentinel, (String, u16), Instant)>,
    is_broken: Arc<AtomicBool>,
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

#[derive(Clone)]
struct Sentinel(MultiplexedConnection);

impl Link {
    /// The link that was kept, if it is still good, or else a new one.
    pub(super) async fn current(kept: Option<Self>, address: &Address) -> Result<Self, StoreError> {
        if let Some(mut link) = kept.filter(|link| !link.is_broken.load(Ordering::Relaxed))
            && link.is_to_master(address).await
        {
            return Ok(link);
        }
        // All are asked at once, since a host that is frozen never says no.
        let tries = address.hosts.iter().map(|host| Box::pin(Self::open(address, host)));
        Ok(futures_util::future::select_ok(tries).await?.0)
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        match self.connection.clone() {
            Connection::Single(mut connection) => script.invoke_async(&mut connection).await,
            Connection::Cluster(mut connection) => script.invoke_async(&mut connection).await,
        }
    }

    /// The keys that match a pattern, from every node.
    pub(super) async fn scan(&self, pattern: &str) -> RedisResult<Vec<String>> {
        let scan = |cursor: u64| {
            redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000).clone()
        };
        let mut connection = self.connection.clone();
        let nodes = match &mut connection {
            Connection::Single(_) => vec![None],
            Connection::Cluster(cluster) => {
                let all = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
                let replies = HashMap::<String, Value>::from_redis_value(
                    cluster.route_command(scan(0), all).await?,
                )?;
                let address = |name: &str| {
                    name.rsplit_once(':').and_then(|(host, port)| {
                        Some(SingleNodeRoutingInfo::ByAddress {
                            host: host.into(),
                            port: port.parse().ok()?,
                        })
                    })
                };
                replies.keys().map(|name| address(name)).collect()
            }
        };
        let mut found = Vec::new();
        for node in nodes {
            let mut cursor = 0;
            loop {
                let reply = match &mut connection {
                    Connection::Single(single) => scan(cursor).query_async(single).await?,
                    Connection::Cluster(cluster) => {
                        let route = RoutingInfo::SingleNode(
                            node.clone().unwrap_or(SingleNodeRoutingInfo::Random),
                        );
                        cluster.route_command(scan(cursor), route).await?
                    }
                };
                let keys: Vec<String>;
                (cursor, keys) = FromRedisValue::from_redis_value(reply)?;
                found.extend(keys);
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(found)
    }

    pub(super) fn mark_broken(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    async fn is_to_master(&mut self, address: &Address) -> bool {
        let Some((sentinel, host, asked)) =
            self.master.as_mut().filter(|it| it.2.elapsed() >= RECHECK)
        else {
            return true;
        };
        *asked = Instant::now();
        sentinel.master(address).await.is_ok_and(|master| master == *host)
    }

    async fn open(address: &Address, host: &(String, u16)) -> Result<Self, StoreError> {
        let link = |connection, master| Self { connection, master, is_broken: Arc::default() };
        if address.master.is_some() {
            let mut sentinel = Sentinel(connect(address.sentinel(host, false)?).await?);
            let master = match sentinel.master(address).await {
                Err(error) if error.is_lasting => {
                    sentinel = Sentinel(connect(address.sentinel(host, true)?).await?);
                    sentinel.master(address).await?
                }
                master => master?,
            };
            let connection = Connection::Single(connect(address.server(&master)?).await?);
            return Ok(link(connection, Some((sentinel, master, Instant::now()))));
        }
        let mut connection = connect(address.server(host)?).await?;
        let hello: RedisResult<HashMap<String, Value>> =
            redis::cmd("HELLO").query_async(&mut connection).await;
        // A server too old to say is taken to stand alone.
        let mode =
            hello.ok().and_then(|mut fields| String::from_redis_value(fields.remove("mode")?).ok());
        match mode.as_deref() {
            Some("sentinel") => {
                Err(StoreError::lasting("it is a Sentinel; write redis+sentinel://HOST:PORT/NAME"))
            }
            Some("cluster") => {
                let client = ClusterClient::builder([address.server(host)?]);
                let client = client.retries(2).max_retry_wait(50).min_retry_wait(10);
                let client = client.connection_timeout(STEP).response_timeout(STEP).build()?;
                Ok(link(Connection::Cluster(client.get_async_connection().await?), None))
            }
            _ => Ok(link(Connection::Single(connection), None)),
        }
    }
}

impl Sentinel {
    async fn master(&mut self, address: &Address) -> Result<(String, u16), StoreError> {
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&address.master);
        let master: Option<_> = question.query_async(&mut self.0).await?;
        master.ok_or_else(|| StoreError::lasting("Sentinel knows no master of that name"))
    }
}

async fn connect(to: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(STEP))
        .set_response_timeout(Some(STEP));
    Client::open(to)?.get_multiplexed_async_connection_with_config(&config).await
}
