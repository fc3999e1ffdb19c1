//! Keeps each local server published. Its instances outlast a lost tunnel, so a reconnect loses no state.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::dial::{Dialer, Refused};
use crate::config::{Config, Isolation};
use crate::identity;
use crate::store::Store;
use crate::upstream::{Server, Terms, Upstream};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Publisher {
    upstream: Arc<Upstream>,
    /// As the gateway's terms have changed it.
    config: Mutex<Config>,
    /// Each server's name and the widest isolation that we allow it, whatever the gateway says.
    widest: Vec<(String, Isolation)>,
}

impl Publisher {
    pub fn new(config: Config, from_file: bool) -> Result<Self, String> {
        std::fs::create_dir_all(&config.state_dir)
            .map_err(|error| format!("cannot make {}: {error}; give --state-dir", config.state_dir.display()))?;
        let widest = config
            .servers
            .iter()
            .map(|server| (server.name.clone(), if from_file { server.isolation } else { Isolation::Shared }));
        Ok(Self {
            upstream: Upstream::new(&config, &Store::in_memory()),
            widest: widest.collect(),
            config: config.into(),
        })
    }

    /// Ends only if a server cannot run here, or if the gateway turns down our very first call for one.
    pub async fn run(&self, dialer: &Dialer) -> Result<(), String> {
        try_join_all((0..self.widest.len()).map(|index| self.keep_published(index, dialer))).await.map(drop)
    }

    pub async fn shutdown(&self) {
        self.upstream.shutdown().await;
    }

    async fn keep_published(&self, index: usize, dialer: &Dialer) -> Result<(), String> {
        let name = &self.widest[index].0;
        let (mut pause, mut was_published, mut last_cause) = (FIRST_PAUSE, false, String::new());
        loop {
            match dialer.dial(name).await {
                Ok((streams, terms)) => {
                    let server = self.server(index, terms)?;
                    eprintln!("Published {name}");
                    (pause, was_published, last_cause) = (FIRST_PAUSE, true, String::new());
                    let (run, redial) = (dialer.run, CancellationToken::new());
                    let asked = redial.clone();
                    // The old tunnel goes on serving its calls while a new one is dialled.
                    tokio::spawn(async move {
                        let _redial_at_its_end = asked.clone().drop_guard();
                        server.publish(streams, run, asked).await
                    });
                    redial.cancelled().await;
                    tracing::info!(server = name, "dialling the gateway again");
                }
                Err(Refused { cause, is_final: true }) if !was_published => {
                    return Err(format!("cannot publish {name}: {cause}"));
                }
                Err(Refused { cause, .. }) => {
                    if cause != last_cause {
                        tracing::warn!(server = name, "not published, and trying on: {cause}");
                    }
                    (pause, last_cause) = ((pause * 2).min(LONGEST_PAUSE), cause);
                }
            }
            // Spread out, so that a gateway that restarts is not met by all its connectors at once.
            tokio::time::sleep(pause.mul_f64(f64::from(identity::random::<1>()[0]) / 255.0)).await;
        }
    }

    /// The server as these terms have it; the running one if they change nothing.
    fn server(&self, index: usize, terms: Terms) -> Result<Arc<Server>, String> {
        let mut config = self.config.lock();
        let (name, widest) = &self.widest[index];
        let narrowest_first = [Isolation::Session, Isolation::User, Isolation::Tenant, Isolation::Shared];
        let isolation =
            narrowest_first.into_iter().find(|one| [terms.isolation, *widest].contains(one)).unwrap_or(*widest);
        let is_same = config.serves_others == terms.multi_user && config.servers[index].isolation == isolation;
        if let Some(running) =
            self.upstream.server(name).filter(|running| is_same && Arc::ptr_eq(&running.config, &config.servers[index]))
        {
            return Ok(running);
        }
        config.serves_others = terms.multi_user;
        let entry = Arc::make_mut(&mut config.servers[index]);
        (entry.isolation, entry.fingerprint) = (isolation, identity::Digest::random());
        let before = self.upstream.current_servers();
        let servers = self.upstream.servers(&config)?;
        self.upstream.reconfigure(&config, &servers);
        before.iter().filter(|old| !servers.iter().any(|new| Arc::ptr_eq(old, new))).for_each(|old| old.retire());
        Ok(servers[index].clone())
    }
}
