//! Runs one case and returns its figures.

mod cpu;
mod latency;
mod lifecycle;
mod load;
mod memory;

use std::fmt;

use anyhow::Result;

use crate::Bench;
use crate::cases::{Case, Measure};
use crate::process::{Cores, pin_thread};
use crate::setup::Proxy;

pub struct Finding {
    pub value: f64,
    pub unit: &'static str,
    /// The most that `value` should be.
    pub target: Option<f64>,
    /// The figures behind `value`.
    pub detail: String,
}

pub async fn run(bench: &Bench, case: &Case) -> Result<Vec<Finding>> {
    let setup = case.setup;
    // Behind a flood on one core, the small calls would wait for the flood's generator rather than for the proxy.
    let Cores { proxy, load } = bench.cores;
    pin_thread(&[load, if let Measure::Flood { .. } = case.measure { proxy } else { load }])?;
    let mut findings = match case.measure {
        Measure::Cpu => vec![cpu::compare(bench, setup, setup.through(Proxy::Nginx)).await?],
        Measure::CpuBeside(baseline) => vec![cpu::compare(bench, setup, *baseline).await?],
        Measure::Latency => latency::added(bench, setup).await?,
        Measure::Flood { operation, connections, server } => {
            vec![latency::beside_flood(bench, setup, operation, connections, server).await?]
        }
        Measure::IdleMemory => vec![memory::idle(bench, setup).await?],
        Measure::Sessions { count, processes } => memory::sessions(bench, setup, count, processes).await?,
        Measure::Streams(count) => vec![memory::streams(bench, setup, count).await?],
        Measure::InFlight(size) => vec![memory::in_flight(bench, setup, size).await?],
        Measure::Lifecycle => lifecycle::time(bench, setup).await?,
    };
    findings[0].target = case.target;
    Ok(findings)
}

impl Finding {
    fn new(value: f64, unit: &'static str, detail: String) -> Finding {
        Finding { value, unit, target: None, detail }
    }

    pub fn figure(&self) -> String {
        format!("{} {}", round(self.value), self.unit)
    }

    pub fn verdict(&self) -> String {
        match self.target {
            Some(target) if self.value > target => format!("{target}, missed"),
            Some(target) => target.to_string(),
            None => String::new(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:28} {:12} {}", self.figure(), self.verdict(), self.detail)
    }
}

/// To three significant digits, or a whole number.
pub fn round(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&step| value.abs() < step && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
