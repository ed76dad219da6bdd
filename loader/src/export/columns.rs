//! Writes a Parquet file row by row, with one group of rows in memory.

use crate::output::Output;
use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::path::Path;

const GROUP_ROWS: usize = 1 << 16;
const GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Number(Option<u64>),
    Text(Option<&'a [u8]>),
    Flag(bool),
}

#[derive(Default)]
struct Column {
    /// Whether each row has a value.
    levels: Vec<i16>,
    /// For text, where each ends.
    numbers: Vec<i64>,
    text: Vec<u8>,
}

pub struct Table {
    writer: SerializedFileWriter<Output>,
    columns: Vec<Column>,
    bytes: usize,
}

impl Table {
    /// `columns` is a list such as `pid:number host:text failed:flag`.
    pub fn create(path: &Path, columns: &str) -> Result<Table> {
        let columns = Vec::from_iter(columns.split_whitespace().filter_map(|column| column.split_once(':')));
        let fields = columns.iter().map(|(name, kind)| match *kind {
            "number" => format!("optional int64 {name};"),
            "flag" => format!("optional boolean {name};"),
            _ => format!("optional binary {name} (STRING);"),
        });
        let schema = parse_message_type(&format!("message gputrace {{ {} }}", String::from_iter(fields)))?;
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        for &(name, kind) in &columns {
            if name.ends_with("_ns") || kind == "json" {
                properties = properties.set_column_dictionary_enabled(name.into(), false);
            }
            properties = match kind {
                "number" if name.ends_with("_ns") => {
                    properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED)
                }
                "number" => properties,
                _ => properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None),
            };
        }
        let writer =
            SerializedFileWriter::new(Output::create(path, "PAR1")?, schema.into(), properties.build().into())?;
        Ok(Table { writer, columns: columns.iter().map(|_| Column::default()).collect(), bytes: 0 })
    }

    /// The row is `first` and then `rest`.
    #[inline]
    pub fn add(&mut self, first: &[Cell], rest: &[Cell]) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(first.iter().chain(rest)) {
            let number = match *cell {
                Cell::Number(number) => number.map(|number| number.min(i64::MAX as u64) as i64),
                Cell::Flag(flag) => Some(flag.into()),
                Cell::Text(text) => text.map(|text| {
                    column.text.extend_from_slice(text);
                    self.bytes += text.len();
                    column.text.len() as i64
                }),
            };
            column.levels.push(number.is_some().into());
            column.numbers.extend(number);
        }
        if self.columns[0].levels.len() >= GROUP_ROWS || self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let (mut writer, levels) = (group.next_column()?.context("a column is missing")?, Some(&column.levels[..]));
            match writer.untyped() {
                ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&column.numbers, levels, None)?,
                ColumnWriter::BoolColumnWriter(out) => {
                    out.write_batch(&Vec::from_iter(column.numbers.iter().map(|&flag| flag != 0)), levels, None)?
                }
                ColumnWriter::ByteArrayColumnWriter(out) => {
                    let (all, mut start) = (ByteArray::from(column.text.clone()), 0);
                    let mut part = |&end: &i64| {
                        let start = std::mem::replace(&mut start, end as usize);
                        all.slice(start, end as usize - start)
                    };
                    out.write_batch(&Vec::from_iter(column.numbers.iter().map(&mut part)), levels, None)?
                }
                _ => unreachable!("there are three kinds of column"),
            };
            writer.close()?;
            column.levels.clear();
            column.numbers.clear();
            column.text.clear();
        }
        self.bytes = 0;
        Ok(group.close().map(drop)?)
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.columns[0].levels.is_empty() {
            self.flush()?;
        }
        self.writer.into_inner()?.finish()
    }
}
