//! Writes a Parquet file row by row, while other threads encode the group of rows before.

use crate::output::Output;
use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnDescPtr;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{Builder, JoinHandle};

const GROUP_ROWS: usize = 1 << 16;
const GROUP_BYTES: usize = 8 << 20;
/// So many are encoded at once.
const CACHED_ROWS: usize = 1024;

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
            encoder: Some(Builder::new().spawn(encode)?),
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

fn write_group(file: &mut Writer, mut columns: Vec<Column>) -> Result<()> {
    let (schema, properties) = (file.schema_descr(), file.properties());
    let (last, at) = (columns.pop().context("a table has columns")?, columns.len());
    // A table's JSON comes last, and takes as long as all its other columns.
    let chunks = std::thread::scope(|scope| {
        let last = Builder::new().spawn_scoped(scope, || last.encode(schema.column(at), properties))?;
        let others =
            columns.into_iter().zip(schema.columns()).map(|(column, kind)| column.encode(kind.clone(), properties));
        let last = std::iter::once_with(|| last.join().expect("the encoder does not panic"));
        others.chain(last).collect::<Result<Vec<_>>>()
    })?;
    let mut group = file.next_row_group()?;
    chunks.into_iter().try_for_each(|(bytes, summary)| group.append_column(&bytes, summary))?;
    Ok(group.close().map(drop)?)
}

impl Column {
    fn encode(self, kind: ColumnDescPtr, properties: &WriterPropertiesPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let Column { levels, numbers, text } = self;
        let mut pages = TrackedWrite::new(Vec::new());
        let mut writer = get_column_writer(kind, properties.clone(), Box::new(SerializedPageWriter::new(&mut pages)));
        let (text, mut start, mut rest) = (ByteArray::from(text), 0, &numbers[..]);
        let mut part = |&end: &i64| {
            let start = std::mem::replace(&mut start, end as usize);
            text.slice(start, end as usize - start)
        };
        for levels in levels.chunks(CACHED_ROWS) {
            let (numbers, levels) = (rest.split_off(..levels.iter().filter(|&&level| level > 0).count()), Some(levels));
            let numbers = numbers.context("a value is missing")?;
            match &mut writer {
                ColumnWriter::Int64ColumnWriter(out) => out.write_batch(numbers, levels, None)?,
                ColumnWriter::BoolColumnWriter(out) => {
                    out.write_batch(&Vec::from_iter(numbers.iter().map(|&flag| flag != 0)), levels, None)?
                }
                ColumnWriter::ByteArrayColumnWriter(out) => {
                    out.write_batch(&Vec::from_iter(numbers.iter().map(&mut part)), levels, None)?
                }
                _ => unreachable!("there are three kinds of column"),
            };
        }
        let summary = writer.close()?;
        Ok((pages.into_inner()?.into(), summary))
    }
}
