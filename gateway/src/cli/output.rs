//! What commands print: plain text and tables.

use std::io::{ErrorKind, Write};

/// A reader that has gone, as after `| head`, is no error.
pub fn print(text: &str) -> Result<(), String> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

/// Aligned columns. Text from servers and tokens cannot move the cursor or start a line of its own.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    const WIDEST_COLUMN: usize = 72;
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| cell.replace(char::is_control, " "))).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
    };
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let mut text = String::new();
    for row in &rows {
        text.extend(row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")));
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    text
}

/// A table under a title, or nothing if it has no rows.
pub fn section<const COLUMNS: usize>(title: &str, rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let table = table(rows);
    if table.is_empty() { table } else { format!("\n{title}\n{table}") }
}
