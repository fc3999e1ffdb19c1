//! CPU time for one operation, beside a baseline measured in alternating rounds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::load::Load;
use super::{Finding, median, round};
use crate::Bench;
use crate::process::CpuTimes;
use crate::rig::Rig;
use crate::setup::{Credential, Proxy, Setup};

/// The two sides take this many turns within a round, so that a change in the machine's speed meets both alike.
const TURNS: u32 = 10;

struct Side {
    load: Load,
    rig: Rig,
    /// The most operations in a round.
    most: usize,
    /// Of the current round.
    operations: usize,
    busy: Duration,
    /// CPU microseconds for one operation, in each round.
    costs: Vec<f64>,
    /// Operations a second, in each round.
    rates: Vec<f64>,
}

pub async fn compare(bench: &Bench, subject: Setup, baseline: Setup) -> Result<Finding> {
    let unit = if baseline.proxy == Proxy::Nginx { "× nginx" } else { "×" };
    let mut subject = Side::start(bench, subject).await?;
    let mut baseline = Side::start(bench, baseline).await.context("the baseline")?;
    for _ in 0..bench.rounds {
        let began = [subject.begin_round()?, baseline.begin_round()?];
        for _ in 0..TURNS {
            subject.take_turn(bench).await?;
            baseline.take_turn(bench).await.context("the baseline")?;
        }
        subject.end_round(&began[0])?;
        baseline.end_round(&began[1])?;
    }
    subject.rig.verify().await?;
    let ratio = median(subject.costs.iter().zip(&baseline.costs).map(|(ours, theirs)| ours / theirs).collect());
    let [ours, theirs, rate] = [subject.costs, baseline.costs, subject.rates].map(|values| round(median(values)));
    Ok(Finding::new(ratio, unit, format!("{ours} µs against {theirs} µs; {rate} a second")))
}

impl Side {
    async fn start(bench: &Bench, setup: Setup) -> Result<Side> {
        let rig = Rig::start(bench, setup).await?;
        let most = match setup.credential {
            Credential::FreshJwt => setup.users / (usize::from(bench.rounds) + 1),
            _ => usize::MAX,
        };
        // The peers run on JIT compilers, which need seconds to reach their speed.
        let warm_up = if let Proxy::Peer(_) = setup.proxy { bench.round * 10 } else { bench.round / 4 };
        let mut load = Load::connect(&rig.target).await?;
        load.warm_up(warm_up, most).await?;
        Ok(Side { load, rig, most, operations: 0, busy: Duration::ZERO, costs: Vec::new(), rates: Vec::new() })
    }

    fn begin_round(&mut self) -> Result<CpuTimes> {
        (self.operations, self.busy) = Default::default();
        CpuTimes::read(&self.rig.proxies)
    }

    async fn take_turn(&mut self, bench: &Bench) -> Result<()> {
        let started = Instant::now();
        self.operations += self.load.run(bench.round / TURNS, self.most / TURNS as usize).await?;
        self.busy += started.elapsed();
        Ok(())
    }

    /// Work that a proxy put off until the other's turn is counted too.
    fn end_round(&mut self, began: &CpuTimes) -> Result<()> {
        let operations = self.operations as f64;
        self.rates.push(operations / self.busy.as_secs_f64());
        self.costs.push(CpuTimes::read(&self.rig.proxies)?.since(began).as_secs_f64() * 1e6 / operations);
        Ok(())
    }
}
