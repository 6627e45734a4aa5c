//! Tables for spreadsheets.

use tideline_core::explain::rounded;
use tideline_core::text::printable_lines;

/// One cell of a row.
pub enum Cell<'a> {
    Text(&'a str),
    Number(f64),
}

/// Writes the headings and the rows. Text that a spreadsheet would run as a formula gets an apostrophe before it.
pub fn table<'a, const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Cell<'a>; N]>) -> String {
    let shown = |cell| match cell {
        Cell::Number(number) => rounded(number).to_string(),
        Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable_lines(text))
        }
        Cell::Text(text) => printable_lines(text),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in std::iter::once(headings.map(String::from)).chain(rows.map(|row| row.map(shown))) {
        // Writing to memory cannot fail, and every row has the same length.
        let _ = writer.write_record(row);
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let rows = ["=1+1", " @sum", "a,\"b\""].map(|name| [Cell::Text(name), Cell::Number(-0.5)]);
        let expected = "name,cost\n'=1+1,-0.5\n' @sum,-0.5\n\"a,\"\"b\"\"\",-0.5\n";
        assert_eq!(table(["name", "cost"], rows.into_iter()), expected);
    }
}
