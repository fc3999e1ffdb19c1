//! Three replicas on real Redis, behind HAProxy in strict round robin.

mod failures;
mod protocol;
mod routing;

use futures_util::future::join_all;

use crate::harness::*;

pub struct Cluster {
    pub replicas: Vec<Gateway>,
    port: u16,
    _balancer: Process,
}

impl Cluster {
    /// `config` gets the `cluster` settings and the `public_url` that it lacks.
    pub async fn start(redis: &Redis, config: Value) -> Self {
        Self::start_on(free_port(), redis, config).await
    }

    async fn start_on(port: u16, redis: &Redis, config: Value) -> Self {
        let mut config = merged(json!({"public_url": format!("http://127.0.0.1:{port}"), "cluster": {}}), config);
        config["cluster"] = redis.cluster(config["cluster"].take());
        let replicas = join_all((0..3).map(|_| Gateway::start(&config))).await;
        let line = |(at, replica): (usize, &Gateway)| {
            format!(
                "  server r{at} 127.0.0.1:{} check port {} inter 100ms fall 1 rise 1\n",
                replica.port, replica.admin_port
            )
        };
        let servers: String = replicas.iter().enumerate().map(line).collect();
        let file = replicas[0].write(
            "haproxy.cfg",
            format!(
                "global\n  nbthread 1\n  maxconn 2000\n\
                 listen replicas\n  mode http\n  bind 127.0.0.1:{port}\n  balance roundrobin\n  option redispatch 1\n  option abortonclose\n\
                 \x20 option httpchk GET /readyz\n  timeout check 60s\n  timeout connect 60s\n\
                 \x20 timeout client 10m\n  timeout server 10m\n{servers}"
            ),
        );
        let balancer = Process::spawn(part_command("haproxy").args(["-db", "-f"]).arg(file));
        wait_for_port(&balancer, port).await;
        Self { replicas, port, _balancer: balancer }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn user(&self, name: &str, era: Era) -> Host {
        Host::new(&self.url("/mcp"), era).token(&api_key(name))
    }

    /// The position of the replica whose child this is.
    fn parent_of(&self, pid: u32) -> usize {
        self.replicas
            .iter()
            .position(|replica| replica.process().descendants().contains(&pid))
            .expect("no replica runs it")
    }
}
