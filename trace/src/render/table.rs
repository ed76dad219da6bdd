//! Tables of text: numbers on the left, and a name of any length last.

use super::out::{BOLD, DIM, Out};

pub struct Table {
    /// The last is that of the names.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<T, const N: usize>(headings: [&'static str; N], items: &[T], row: impl Fn(&T) -> [String; N]) -> Table {
        Table { headings: headings.into(), rows: items.iter().map(|item| row(item).into()).collect() }
    }

    /// The first `most` rows, less the columns that are empty in those. With no row it is empty.
    pub fn text(&self, most: usize, colour: bool) -> String {
        let (shown, rest) = self.rows.split_at(self.rows.len().min(most));
        let Some((_, numbers)) = self.headings.split_last().filter(|_| !shown.is_empty()) else { return String::new() };
        let width = |at: usize| shown.iter().map(|row| row[at].chars().count()).max().filter(|&width| width > 0);
        let columns = Vec::from_iter((0..numbers.len()).filter_map(|at| Some((at, width(at)?.max(numbers[at].len())))));
        let line = |cell: &dyn Fn(usize) -> String| {
            let cells = columns.iter().map(|&(at, width)| format!("  {:>width$}", cell(at)));
            format!("{}  {}", String::from_iter(cells), cell(numbers.len()))
        };
        super::words(colour, |out: &mut Out<false>| {
            out.styled(BOLD, |out| out.put(&line(&|at| self.headings[at].into())));
            out.put("\n");
            shown.iter().for_each(|row| out.line(format_args!("{}", line(&|at| row[at].clone()))));
            if !rest.is_empty() {
                let indent = columns.iter().map(|column| column.1 + 2).sum::<usize>() + 2;
                out.styled(DIM, |out| out.format(format_args!("{:indent$}and {} more", "", rest.len())));
                out.put("\n");
            }
        })
    }
}
