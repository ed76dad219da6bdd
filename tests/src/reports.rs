//! Reads reports back.

use crate::{Run, Sandbox};
use serde_json::{Value, json};

impl Sandbox {
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.gputrace(&format!("report --format json {arguments}")).ok().stdout).unwrap()
    }
}

/// The one item that has this value at `key`.
#[track_caller]
pub fn row<'a>(table: &'a Value, key: &str, value: &str) -> &'a Value {
    let rows = Vec::from_iter(table.as_array().unwrap().iter().filter(|row| row[key] == value));
    assert_eq!(rows.len(), 1, "{value} in {table}");
    rows[0]
}

/// Each row's values at some JSON pointers, in sorted order.
pub fn columns(table: &Value, pointers: &[&str]) -> Value {
    let cells = |row: &Value| Value::from_iter(pointers.iter().map(|at| row.pointer(at).cloned().unwrap_or_default()));
    let mut rows = Vec::from_iter(table.as_array().unwrap().iter().map(cells));
    rows.sort_by_key(Value::to_string);
    rows.into()
}

/// Of `programs/copies.c`.
#[track_caller]
pub fn assert_copies_are_known(report: &Value) {
    assert_eq!(
        columns(&report["copies"], &["/route", "/count", "/bytes"]),
        json!([
            ["device_to_device", 3, 3333],
            ["device_to_host", 1, 20],
            ["fill", 1, 400],
            ["host_to_device", 4, 1111]
        ])
    );
    assert_eq!(
        columns(&report["waits"], &["/function", "/count", "/is_async"]),
        json!([
            ["cuMemcpy2D_v2", 1, false],
            ["cuMemcpyAsync", 1, true],
            ["cuMemcpyHtoD_v2", 1, false],
            ["cuStreamSynchronize", 1, false]
        ])
    );
}
