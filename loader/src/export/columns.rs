//! Writes a Parquet file row by row, while another thread encodes the group of rows before.

use crate::output::Output;
use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

const GROUP_ROWS: usize = 1 << 16;
const GROUP_BYTES: usize = 8 << 20;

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

type Writer = SerializedFileWriter<Output>;

pub struct Table {
    groups: SyncSender<Vec<Column>>,
    encoder: Option<JoinHandle<Result<Writer>>>,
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
        // An index of the pages would stay in memory until the file ends.
        properties = properties.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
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
        let mut writer =
            SerializedFileWriter::new(Output::create(path, "PAR1")?, schema.into(), properties.build().into())?;
        let (groups, received) = sync_channel(0);
        let encode = move || received.iter().try_for_each(|group| write_group(&mut writer, group)).map(|()| writer);
        Ok(Table {
            groups,
            encoder: Some(std::thread::Builder::new().spawn(encode)?),
            columns: columns.iter().map(|_| Column::default()).collect(),
            bytes: 0,
        })
    }

    /// The row is `first` and then `rest`.
    #[inline]
    pub fn add(&mut self, first: &[Cell], rest: &[Cell]) -> Result<()> {
        assert_eq!(first.len() + rest.len(), self.columns.len());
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
        let like = |old: &Column| Column {
            levels: Vec::with_capacity(old.levels.len()),
            numbers: Vec::with_capacity(old.numbers.capacity()),
            text: Vec::with_capacity(old.text.capacity()),
        };
        let next = self.columns.iter().map(like).collect();
        self.bytes = 0;
        self.groups.send(std::mem::replace(&mut self.columns, next)).or_else(|_| self.end().map(drop))
    }

    fn end(&mut self) -> Result<Writer> {
        self.groups = sync_channel(0).0;
        self.encoder.take().context("the table has ended")?.join().expect("the encoder does not panic")
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.columns[0].levels.is_empty() {
            self.flush()?;
        }
        self.end()?.into_inner()?.finish()
    }
}

/// So that a draft is removed before the process ends.
impl Drop for Table {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn write_group(file: &mut Writer, columns: Vec<Column>) -> Result<()> {
    let mut group = file.next_row_group()?;
    for Column { levels, numbers, text } in columns {
        let (mut writer, levels) = (group.next_column()?.context("a column is missing")?, Some(&levels[..]));
        match writer.untyped() {
            ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&numbers, levels, None)?,
            ColumnWriter::BoolColumnWriter(out) => {
                out.write_batch(&Vec::from_iter(numbers.iter().map(|&flag| flag != 0)), levels, None)?
            }
            ColumnWriter::ByteArrayColumnWriter(out) => {
                let (all, mut start) = (ByteArray::from(text), 0);
                let mut part = |&end: &i64| {
                    let start = std::mem::replace(&mut start, end as usize);
                    all.slice(start, end as usize - start)
                };
                out.write_batch(&Vec::from_iter(numbers.iter().map(&mut part)), levels, None)?
            }
            _ => unreachable!("there are three kinds of column"),
        };
        writer.close()?;
    }
    Ok(group.close().map(drop)?)
}
