//! Latency of a small call at a fixed rate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hdrhistogram::Histogram;
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::load::Load;
use super::{Finding, round};
use crate::Bench;
use crate::host::Target;
use crate::process::give_way;
use crate::rig::Rig;
use crate::setup::{Operation, Proxy, Setup};

const INTERVAL: Duration = Duration::from_millis(1);
/// A round is this many times as long as one for CPU, so that one pause of the machine does not set the p99.
const STRETCH: u32 = 10;

/// In microseconds.
struct Latency {
    p50: f64,
    p99: f64,
}

pub async fn added(bench: &Bench, setup: Setup) -> Result<Vec<Finding>> {
    let measure = async |setup| probe(bench, &Rig::start(bench, setup).await?.target).await;
    let ours = measure(setup).await?;
    let nginx = measure(setup.through(Proxy::Nginx)).await?;
    let direct = measure(setup.through(Proxy::None)).await?;
    let finding = |unit, ours: f64, nginx: f64, direct: f64| {
        Finding::new(ours - direct, unit, format!("nginx adds {} µs; a direct call takes {direct} µs", nginx - direct))
    };
    Ok(vec![
        finding("µs at p50", ours.p50, nginx.p50, direct.p50),
        finding("µs at p99", ours.p99, nginx.p99, direct.p99),
    ])
}

pub async fn beside_flood(
    bench: &Bench,
    setup: Setup,
    operation: Operation,
    connections: usize,
    server: usize,
) -> Result<Finding> {
    let measure = async |setup, server| {
        let rig = Rig::start(bench, setup).await?;
        probe_beside(bench, &rig.target, rig.neighbour(bench, operation, connections, server)?).await
    };
    let (ours, rate) = measure(setup, server).await?;
    // nginx shows how much of the wait comes from sharing the machine with the flood's generator.
    let (nginx, _) = measure(setup.through(Proxy::Nginx), 1).await?;
    let [p50, nginx, rate] = [ours.p50 / 1e3, nginx.p99 / 1e3, rate].map(round);
    let detail = format!("p50 {p50} ms; the flood made {rate} calls a second; nginx's p99 is {nginx} ms");
    Ok(Finding::new(ours.p99 / 1e3, "ms at p99", detail))
}

/// Also returns the flood's calls a second.
async fn probe_beside(bench: &Bench, target: &Target, flood: Target) -> Result<(Latency, f64)> {
    let flooding = Arc::new(AtomicBool::new(true));
    let (begin, begun) = oneshot::channel();
    let (go_on, core) = (flooding.clone(), bench.cores.load);
    let thread = std::thread::spawn(move || {
        give_way(core)?;
        crate::runtime()?.block_on(async {
            let mut load = Load::connect(&flood).await?;
            load.run(Duration::ZERO, 1).await?;
            let _ = begin.send(());
            let started = Instant::now();
            let calls = load.run_while(|_| go_on.load(Ordering::Relaxed)).await?;
            anyhow::Ok(calls as f64 / started.elapsed().as_secs_f64())
        })
    });
    // If the flood failed to begin, joining it says why.
    let _ = begun.await;
    let latency = probe(bench, target).await;
    flooding.store(false, Ordering::Relaxed);
    let rate = thread.join().map_err(|_| anyhow!("the flood panicked"))??;
    Ok((latency?, rate))
}

async fn probe(bench: &Bench, target: &Target) -> Result<Latency> {
    let mut load = Load::connect(&Target { setup: Setup { connections: 1, ..target.setup }, ..target.clone() }).await?;
    load.warm_up(bench.round / 4, usize::MAX).await?;
    let mut histogram = Histogram::<u64>::new(3)?;
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let end = Instant::now() + bench.round * STRETCH * bench.rounds.into();
    while Instant::now() < end {
        ticks.tick().await;
        let sent = Instant::now();
        load.run(Duration::ZERO, 1).await?;
        // A slow reply also counts for each call that it kept from being sent.
        histogram.record_correct(sent.elapsed().as_micros() as u64, INTERVAL.as_micros() as u64)?;
    }
    let [p50, p99] = [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64);
    Ok(Latency { p50, p99 })
}
