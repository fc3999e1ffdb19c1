//! Where audit lines go: standard output, a rotated file or a collector.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use opentelemetry::logs::{LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::{InstrumentationScope, SpanId, TraceId};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{LogBatch, LogExporter, SdkLogRecord, SdkLogger, SdkLoggerProvider};
use tokio::runtime::Handle;

use super::Entry;
use crate::config::{Audit, AuditSink};
use crate::process::private_file;
use crate::telemetry::otlp::Signal;

const LOGS: Signal = Signal("LOGS");

pub(super) enum Sink {
    Stdout,
    File(Rotated),
    Otlp(Box<Collector>),
    None,
}

impl Sink {
    pub fn open(audit: &Audit, resource: &Resource) -> Result<Self, String> {
        Ok(match (&audit.file, audit.sink()) {
            (Some(path), _) => {
                let file =
                    append(path).map_err(|error| format!("cannot open `audit.file`, {}: {error}", path.display()))?;
                Self::File(Rotated { file, path: path.to_path_buf(), rotate_at: audit.rotate_at.0, keep: audit.keep })
            }
            (_, AuditSink::Otlp) => Self::Otlp(Box::new(Collector::new(resource)?)),
            (_, AuditSink::None) => Self::None,
            _ => Self::Stdout,
        })
    }

    pub fn largest_chunk(&self) -> usize {
        match self {
            Self::File(rotated) => rotated.rotate_at / 4,
            _ => usize::MAX,
        }
    }

    /// Writes whole lines from `written` on. After an error, `written` says where to go on.
    pub fn write(&mut self, lines: &[u8], written: &mut usize) -> io::Result<()> {
        match self {
            Self::Stdout => write_rest(&mut io::stdout().lock(), lines, written),
            Self::File(rotated) => {
                if *written == 0 {
                    rotated.make_room(lines.len())?;
                }
                write_rest(&mut rotated.file, lines, written)
            }
            Self::Otlp(collector) => collector.export(&lines[*written..]),
            Self::None => Ok(()),
        }
    }
}

fn write_rest(out: &mut impl Write, lines: &[u8], written: &mut usize) -> io::Result<()> {
    while *written < lines.len() {
        match out.write(&lines[*written..]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => *written += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    out.flush()
}

pub(super) struct Rotated {
    file: File,
    path: PathBuf,
    rotate_at: usize,
    keep: u16,
}

impl Rotated {
    fn make_room(&mut self, bytes: usize) -> io::Result<()> {
        // Opened each time, in case something else has moved or removed the file.
        self.file = append(&self.path)?;
        let size = self.file.metadata()?.len();
        if size == 0 || size + bytes as u64 <= self.rotate_at as u64 {
            return Ok(());
        }
        let numbered = |number: u16| match number {
            0 => self.path.clone(),
            _ => self.path.with_added_extension(number.to_string()),
        };
        // Stopping at the first gap keeps a retry from pushing more old files out.
        let free = (1..self.keep).find(|number| !numbered(*number).exists()).unwrap_or(self.keep);
        (0..free).rev().try_for_each(|number| fs::rename(numbered(number), numbered(number + 1)))?;
        self.file = append(&self.path)?;
        Ok(())
    }
}

/// Opens the file, and ends the line that a crash may have cut short.
fn append(path: &Path) -> io::Result<File> {
    let mut file = private_file().read(true).append(true).create(true).open(path)?;
    let mut last = *b"\n";
    if file.metadata()?.len() > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// Exports directly, since the SDK's batching drops what a collector does not take.
pub(super) struct Collector {
    exporter: opentelemetry_otlp::LogExporter,
    logger: SdkLogger,
    runtime: Handle,
}

impl Collector {
    fn new(resource: &Resource) -> Result<Self, String> {
        if !LOGS.is_wanted() {
            return Err("`audit.to` is `otlp`, but logs are not exported; set OTEL_EXPORTER_OTLP_ENDPOINT".into());
        }
        let exporter =
            opentelemetry_otlp::LogExporter::builder().with_http().with_http_client(LOGS.transport()?).build();
        let mut exporter = exporter.map_err(|error| LOGS.failed(error))?;
        exporter.set_resource(resource);
        Ok(Self {
            exporter,
            logger: SdkLoggerProvider::builder().build().logger("portico"),
            runtime: Handle::current(),
        })
    }

    fn export(&self, lines: &[u8]) -> io::Result<()> {
        let scope = InstrumentationScope::builder("portico.audit").build();
        let records: Vec<_> = String::from_utf8_lossy(lines).lines().map(|line| self.record(line)).collect();
        let batch: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
        // The exporter's own error may quote the endpoint; the transport has logged the cause.
        let exported = self.runtime.block_on(self.exporter.export(LogBatch::new(&batch)));
        exported.map_err(|_| io::Error::other("the collector does not take it"))
    }

    fn record(&self, line: &str) -> SdkLogRecord {
        let entry: Entry = serde_json::from_str(line).unwrap_or_default();
        let mut record = self.logger.create_log_record();
        record.set_event_name("portico.audit");
        record.set_severity_number(Severity::Info);
        record.set_observed_timestamp(SystemTime::now());
        if let Ok(time) = entry.time.parse::<jiff::Timestamp>() {
            record.set_timestamp(SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs());
        }
        if let Some(trace) = entry.trace_id.and_then(|id| TraceId::from_hex(&id).ok()) {
            record.set_trace_context(trace, SpanId::INVALID, None);
        }
        record.set_body(line.to_owned().into());
        record
    }
}
