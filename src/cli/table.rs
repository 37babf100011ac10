//! Rows in columns, as kubectl prints them.

use std::io::{Write, stdout};

use anyhow::Result;

use crate::text::{Colour, Palette, printable};

/// Columns keep their width from one batch of rows to the next.
pub struct Table {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    first_column: usize,
    status_column: Option<usize>,
}

impl Table {
    /// The first column is the namespace, which only `-A` shows.
    pub fn new(header: &[&str], with_namespace: bool, is_watch: bool) -> Self {
        // A watch leaves room for what is to come.
        let width = |name: &&str| {
            if is_watch {
                match *name {
                    "STATUS" => 17,
                    "RESTARTS" => 13,
                    "NAME" => 16,
                    _ => 0,
                }
            } else {
                0
            }
        };
        Self {
            status_column: header.iter().position(|name| *name == "STATUS"),
            header: Some(header.iter().map(ToString::to_string).collect()),
            widths: header.iter().map(width).collect(),
            first_column: usize::from(!with_namespace),
        }
    }

    pub fn print(&mut self, rows: Vec<Vec<String>>) -> Result<()> {
        let (rows, palette): (Vec<_>, _) =
            (self.header.take().into_iter().chain(rows).collect(), Palette::of(&stdout()));
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = rows.iter().map(|row| row[column].len()).fold(*width, usize::max);
        }
        for row in rows {
            let cells =
                row.iter().zip(&self.widths).enumerate().skip(self.first_column).map(|(column, (cell, &width))| {
                    let colour = match cell.as_str() {
                        _ if Some(column) != self.status_column || cell == "STATUS" => None,
                        "Running" | "Completed" | "Complete" => Some(Colour::Green),
                        "Pending" | "ContainerCreating" | "PodInitializing" | "Terminating" | "Deleted"
                        | "Suspended" => Some(Colour::Yellow),
                        init if init.contains('/') => Some(Colour::Yellow),
                        _ => Some(Colour::Red),
                    };
                    let padded = format!("{:width$}", printable(cell));
                    colour.map_or(padded.clone(), |colour| palette.paint(colour, &padded))
                });
            writeln!(stdout(), "{}", cells.collect::<Vec<_>>().join("   ").trim_end())?;
        }
        Ok(())
    }
}
