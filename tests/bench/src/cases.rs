//! The table of cases.

use crate::setup::Era::{Legacy, Modern};
use crate::setup::Operation::{self, Download, Echo, List, Progress, Prompt, Question, Read, Search, Session, Upload};
use crate::setup::Payload::{Rows, Source, Text};
use crate::setup::{Credential, Feature, Listener, Peer, Proxy, Setup, Topology, Transport};

pub struct Group {
    pub name: &'static str,
    pub title: &'static str,
    pub cases: &'static [Case],
}

pub struct Case {
    pub name: &'static str,
    pub title: &'static str,
    pub setup: Setup,
    pub measure: Measure,
    /// The most that the case's first figure should be.
    pub target: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Measure {
    /// CPU time for one operation, as a multiple of nginx's.
    Cpu,
    /// The same, as a multiple of the gateway's own in another arrangement.
    CpuBeside(&'static Setup),
    /// Latency added to a direct call, at a fixed rate.
    Latency,
    /// Latency at a fixed rate while another tenant keeps a server busy.
    Flood {
        operation: Operation,
        connections: usize,
        server: usize,
    },
    IdleMemory,
    /// Memory for each of this many sessions, and the target for the number of processes.
    Sessions {
        count: usize,
        processes: f64,
    },
    /// Memory with this many streams open.
    Streams(usize),
    /// Peak memory for one operation, as a multiple of this message size.
    InFlight(usize),
    /// Time to start, reload and check.
    Lifecycle,
}

const MIB: usize = 1 << 20;

const MODERN: Setup = Setup {
    operation: Echo(Text(64)),
    connections: 32,
    host: Modern,
    listener: Listener::Plain,
    credential: Credential::Jwt,
    users: 1,
    proxy: Proxy::Portico(Topology::Single),
    feature: None,
    tenants: 10,
    both_cores: false,
    server: Modern,
    transport: Transport::Json,
    servers: 1,
    tools: 10,
};
const LEGACY: Setup = Setup { host: Legacy, server: Legacy, ..MODERN };
const STDIO: Setup = Setup { transport: Transport::Stdio, ..LEGACY };
const LARGE: Setup = Setup { connections: 4, ..LEGACY };
const CATALOG: Setup = Setup { operation: List, servers: 10, tools: 50, ..LARGE };
const TEN_USERS: Setup = Setup { users: 10, ..MODERN };
const FLOODED: Setup = Setup { servers: 2, both_cores: true, ..MODERN };
const TUNNEL: Setup = Setup { proxy: Proxy::Portico(Topology::Tunnel), ..STDIO };

#[rustfmt::skip]
pub const GROUPS: &[Group] = &[
    Group { name: "core", title: "CPU for the main operations", cases: &[
        cpu("legacy", "64-byte call, legacy HTTP server", LEGACY).within(2.0),
        cpu("modern", "64-byte call, modern HTTP server", MODERN).within(2.0),
        cpu("stdio", "64-byte call, stdio server", STDIO).within(1.5),
        cpu("serial", "64-byte call over HTTP, one at a time", Setup { connections: 1, ..LEGACY }).within(2.0),
        cpu("text", "1 MB of text each way", Setup { operation: Echo(Text(1_000_000)), ..LARGE }).within(1.5),
        cpu("rows", "1,000 JSON rows each way", Setup { operation: Echo(Rows(1000)), ..LARGE }).within(3.0),
        cpu("list", "tools/list, 10 servers × 50 tools", CATALOG).within(1.0),
        cpu("session", "Connect, list, call, DELETE; 5 stdio servers", Setup { operation: Session, servers: 5, ..STDIO }).within(1.5),
    ] },
    Group { name: "wide", title: "CPU for each feature", cases: &[
        cpu("legacy-to-modern", "Legacy host, modern server", Setup { host: Legacy, ..MODERN }),
        cpu("modern-to-legacy", "Modern host, legacy server", Setup { host: Modern, ..LEGACY }),
        cpu("sse", "The server answers in SSE", Setup { transport: Transport::Sse, ..LEGACY }),
        cpu("sse-text", "1 MB of text, answered in SSE", Setup { operation: Echo(Text(1_000_000)), transport: Transport::Sse, ..LARGE }),
        cpu("stdio-text", "1 MB of text, stdio server", Setup { operation: Echo(Text(1_000_000)), connections: 4, ..STDIO }),
        cpu("source", "100 kB of text full of escapes", Setup { operation: Echo(Source(100_000)), ..LARGE }),
        cpu("progress", "Ten progress reports, then the result", Setup { operation: Progress, ..MODERN }),
        // One user for each connection: a legacy stdio server cannot say which call its question belongs to.
        cpu("parked", "A parked call: question, answer, result", Setup { operation: Question, host: Modern, connections: 8, users: 8, ..STDIO }),
        cpu("two-cores", "64-byte call, free to use both cores", Setup { both_cores: true, ..MODERN }),
        cpu("resource", "resources/read", Setup { operation: Read, ..MODERN }),
        cpu("prompt", "prompts/get", Setup { operation: Prompt, ..MODERN }),
        cpu("tls", "TLS, on nginx too", Setup { listener: Listener::Tls, ..MODERN }),
        cpu("http2", "HTTP/2 over TLS, on nginx too", Setup { listener: Listener::Http2, ..MODERN }),
        cpu("api-key", "An API key", Setup { credential: Credential::ApiKey, ..MODERN }),
        cpu("own-token", "A token from Portico's sign-in", Setup { credential: Credential::SignIn, ..MODERN }),
        cpu("fresh-token", "A new user's RS256 token on every call", Setup { credential: Credential::FreshJwt, users: 10_000, ..MODERN }),
        cpu("cel", "A CEL rule on arguments and claims", Setup { feature: Some(Feature::Cel), ..MODERN }),
        cpu("tracing", "Every call traced, over OTLP", Setup { feature: Some(Feature::Tracing), ..MODERN }),
        beside("search", "A search of 500 tools, beside a small call", Setup { operation: Search, feature: Some(Feature::Search), servers: 10, tools: 50, ..MODERN }, &MODERN),
    ] },
    Group { name: "scale", title: "CPU as the configuration grows", cases: &[
        beside("tools", "Small call: 10,000 tools beside 10", Setup { tools: 10_000, ..MODERN }, &MODERN).within(1.2),
        beside("tenants", "Small call: 10,000 tenants beside 10", Setup { tenants: 10_000, ..MODERN }, &MODERN).within(1.2),
        beside("users", "Small call: 10,000 active users beside 10", Setup { users: 10_000, ..MODERN }, &TEN_USERS).within(1.2),
        beside("servers", "Small call: 1,000 servers beside one", Setup { servers: 1000, ..MODERN }, &MODERN).within(1.2),
        beside("long-list", "tools/list: 5,000 tools beside 500", Setup { servers: 100, ..CATALOG }, &CATALOG).within(10.0),
    ] },
    Group { name: "remote", title: "CPU in a cluster and through a tunnel, beside a single node", cases: &[
        beside("cluster", "Small call with its quota in Redis", Setup { proxy: Proxy::Portico(Topology::Cluster), ..STDIO }, &STDIO).within(1.5),
        beside("forwarded", "The same, forwarded to the owner; both replicas", Setup { proxy: Proxy::Portico(Topology::Forwarded), ..STDIO }, &STDIO).within(2.5),
        beside("tunnel", "Small call through a tunnel; both ends", TUNNEL, &STDIO).within(3.0),
    ] },
    Group { name: "latency", title: "Latency of a small call at 1,000 calls a second", cases: &[
        case("added", "Added to a direct call", MODERN, Measure::Latency),
        case("flood", "Beside another tenant's flood", FLOODED, Measure::Flood { operation: MODERN.operation, connections: 32, server: 1 }).within(5.0),
        case("flood-large", "Beside another tenant's 30 MiB messages", FLOODED, Measure::Flood { operation: Echo(Text(30 * MIB)), connections: 2, server: 1 }).within(5.0),
        case("flood-rows", "Beside another tenant's 30 MiB of JSON rows", FLOODED, Measure::Flood { operation: Echo(Rows(250_000)), connections: 2, server: 1 }).within(5.0),
        case("tunnel-large", "Beside 10 MiB results in the same tunnel", Setup { both_cores: true, ..TUNNEL }, Measure::Flood { operation: Download(10 * MIB), connections: 1, server: 0 }),
    ] },
    Group { name: "memory", title: "Memory", cases: &[
        case("idle", "Idle", MODERN, Measure::IdleMemory).within(20.0),
        case("sessions", "500 open sessions of one user, 3 stdio servers", Setup { servers: 3, ..STDIO }, Measure::Sessions { count: 500, processes: 6.0 }).within(32.0),
        case("streams", "10,000 open streams", Setup { users: 20, ..MODERN }, Measure::Streams(10_000)).within(320.0),
        case("large-request", "A 30 MiB request in flight", Setup { operation: Upload(30 * MIB), ..MODERN }, Measure::InFlight(30 * MIB)).within(2.0),
        case("large-result", "A 30 MiB result in flight", Setup { operation: Download(30 * MIB), ..MODERN }, Measure::InFlight(30 * MIB)).within(2.0),
        case("large-stdio", "A 30 MiB result from a stdio server", Setup { operation: Download(30 * MIB), ..STDIO }, Measure::InFlight(30 * MIB)).within(2.0),
    ] },
    Group { name: "lifecycle", title: "Starting, reloading and checking", cases: &[
        case("usual", "10 servers, 500 tools, 100 tenants", Setup { tenants: 100, ..CATALOG }, Measure::Lifecycle),
        case("tenfold", "100 servers, 5,000 tools, 1,000 tenants", Setup { tenants: 1000, servers: 100, ..CATALOG }, Measure::Lifecycle),
    ] },
    Group { name: "peers", title: "CPU of other proxies: 64-byte call, stdio server, no authentication", cases: &[
        cpu("supergateway", "supergateway 4.5", Setup { proxy: Proxy::Peer(Peer::Supergateway), ..STDIO }),
        cpu("npm-mcp-proxy", "mcp-proxy 6.11 (npm)", Setup { proxy: Proxy::Peer(Peer::NpmMcpProxy), ..STDIO }),
        cpu("pypi-mcp-proxy", "mcp-proxy 0.13 (PyPI)", Setup { proxy: Proxy::Peer(Peer::PypiMcpProxy), ..STDIO }),
    ] },
];

const fn case(name: &'static str, title: &'static str, setup: Setup, measure: Measure) -> Case {
    Case { name, title, setup, measure, target: None }
}

const fn cpu(name: &'static str, title: &'static str, setup: Setup) -> Case {
    case(name, title, setup, Measure::Cpu)
}

const fn beside(name: &'static str, title: &'static str, setup: Setup, baseline: &'static Setup) -> Case {
    case(name, title, setup, Measure::CpuBeside(baseline))
}

impl Case {
    const fn within(self, target: f64) -> Case {
        Case { target: Some(target), ..self }
    }
}
