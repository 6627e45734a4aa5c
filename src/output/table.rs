//! Text in columns that fit the terminal.
//!
//! A table that is too wide wraps its widest cells. If that is not enough, as with long names on a narrow terminal,
//! each row's last cell moves to a line of its own. Nothing is ever cut off.

use std::fmt::{self, Display, Formatter};

use textwrap::core::display_width;

use super::wrap;

const GAP: usize = 2;
/// A column is not wrapped to less than this, since such narrow text is hard to read.
const MIN_COLUMN_WIDTH: usize = 24;
/// The indentation of a last cell that has a line of its own.
const OWN_LINE_INDENT: usize = 4;

/// Rows of cells, the headings first. Put the column with the longest text last.
#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// For a table without headings, use `default`.
    pub fn new<const N: usize>(headings: [&str; N]) -> Self {
        Self(vec![headings.map(wrap::as_shown).into()])
    }

    pub fn row<const N: usize>(&mut self, cells: [&dyn Display; N]) {
        self.0.push(cells.map(|cell| wrap::as_shown(&cell.to_string())).into());
    }

    /// Returns one line for each row, however wide that is.
    pub fn unwrapped(&self) -> String {
        let mut text = String::new();
        let _ = self.write(&mut text, usize::MAX);
        text
    }

    fn widest(&self, column: usize, measure: fn(&str) -> usize) -> Option<usize> {
        self.0.iter().filter_map(|row| row.get(column)).map(|cell| measure(cell)).max()
    }

    fn write(&self, out: &mut impl fmt::Write, width: usize) -> fmt::Result {
        let natural = Vec::from_iter((0..).map_while(|column| self.widest(column, display_width)));
        let Some(last) = natural.len().checked_sub(1) else { return Ok(()) };
        let least = Vec::from_iter(natural.iter().enumerate().map(|(column, natural)| {
            // A long word in the last column pushes no other column aside.
            let word = self.widest(column, wrap::longest_word).filter(|_| column < last);
            word.unwrap_or(0).max(MIN_COLUMN_WIDTH).min(*natural)
        }));
        if total(&least) <= width || last == 0 {
            let widths = narrowed(&natural, &least, width);
            return self.0.iter().try_for_each(|row| write_row(out, row, &widths, width));
        }
        let widths = narrowed(&natural[..last], &least[..last], width);
        for row in &self.0 {
            write_row(out, &row[..last.min(row.len())], &widths, width)?;
            let lines = row.get(last).map(|cell| wrap::lines(cell, width - OWN_LINE_INDENT));
            for line in lines.iter().flatten().filter(|line| !line.is_empty()) {
                writeln!(out, "{}", wrap::indented(line, OWN_LINE_INDENT, width))?;
            }
        }
        Ok(())
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, wrap::width())
    }
}

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP * widths.len().saturating_sub(1)
}

/// Narrows the widest columns until all fit, or none can get any narrower.
fn narrowed(natural: &[usize], least: &[usize], width: usize) -> Vec<usize> {
    let mut widths = natural.to_vec();
    for _ in width..total(natural) {
        let can_shrink = (0..widths.len()).filter(|column| widths[*column] > least[*column]);
        let Some(widest) = can_shrink.max_by_key(|column| widths[*column]) else { break };
        widths[widest] -= 1;
    }
    widths
}

/// Writes as many lines as the row's longest cell needs, and none for a row of empty cells.
fn write_row(out: &mut impl fmt::Write, row: &[String], widths: &[usize], width: usize) -> fmt::Result {
    let cells = Vec::from_iter(row.iter().zip(widths).map(|(cell, width)| wrap::lines(cell, *width)));
    for index in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        let mut line = String::new();
        for (cell, column_width) in cells.iter().zip(widths) {
            let part = cell.get(index).map_or("", String::as_str);
            line += part;
            line += &" ".repeat(column_width.saturating_sub(display_width(part)) + GAP);
        }
        let text = line.trim_matches(' ');
        if !text.is_empty() {
            let indent = line.len() - line.trim_start_matches(' ').len();
            writeln!(out, "{}", wrap::indented(text, indent, width))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str = "ip-10-0-12-34.eu-west-1.compute.internal";

    fn at_width(width: usize) -> Vec<String> {
        let mut table = Table::new(["NODE", "SIZE", "WHY"]);
        table.row([&NODE, &"0 -> 1", &"its group is full, and one of its pods has no room"]);
        table.row([&"节点", &2, &"run `tideline drain node/with-a-long-name`"]);
        let mut text = String::new();
        table.write(&mut text, width).unwrap();
        text.lines().map(String::from).collect()
    }

    #[test]
    fn a_table_that_fits_has_one_line_for_each_row() {
        for width in [100, usize::MAX] {
            assert_eq!(
                at_width(width),
                [
                    "NODE                                      SIZE    WHY",
                    "ip-10-0-12-34.eu-west-1.compute.internal  0 -> 1  its group is full, and one of its pods has no room",
                    "节点                                      2       run `tideline drain node/with-a-long-name`",
                ]
            );
        }
    }

    #[test]
    fn text_wraps_while_names_commands_and_short_cells_stay_whole() {
        assert_eq!(
            at_width(80),
            [
                "NODE                                      SIZE    WHY",
                "ip-10-0-12-34.eu-west-1.compute.internal  0 -> 1  its group is full, and one of",
                "                                                  its pods has no room",
                "节点                                      2       run",
                "                                          `tideline drain node/with-a-long-name`",
            ]
        );
    }

    #[test]
    fn the_last_cell_gets_its_own_line_where_names_leave_no_room_for_it() {
        assert_eq!(
            at_width(60),
            [
                "NODE                                      SIZE",
                "    WHY",
                "ip-10-0-12-34.eu-west-1.compute.internal  0 -> 1",
                "    its group is full, and one of its pods has no room",
                "节点                                      2",
                "    run `tideline drain node/with-a-long-name`",
            ]
        );
    }
}
