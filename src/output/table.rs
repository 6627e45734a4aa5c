//! Text in columns, for a terminal.

use std::fmt::{self, Display, Formatter};

use tideline_core::text::printable;

/// Rows of cells, the headings first. Each column is as wide as its widest cell.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new<const N: usize>(headings: [&str; N]) -> Self {
        Self(vec![headings.map(printable).into()])
    }

    pub fn row<const N: usize>(&mut self, cells: [&dyn Display; N]) {
        self.0.push(cells.map(|cell| printable(&cell.to_string())).into());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.0.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
        let widths = Vec::from_iter((0..).map_while(width));
        for row in &self.0 {
            let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count() + 2);
            writeln!(f, "{}", row.iter().zip(&widths).map(pad).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
