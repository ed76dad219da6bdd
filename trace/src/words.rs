//! Numbers and lists, as people read them.

/// `82,944`.
pub fn grouped(number: impl Into<u128>) -> String {
    let digits = number.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// `1 byte`, `4,096 bytes`.
pub fn counted(count: impl Into<u128>, one: &str, many: &str) -> String {
    let count = count.into();
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

/// `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

pub fn bandwidth(bytes_per_second: u64) -> String {
    let power = (bytes_per_second.max(1).ilog10() / 3).min(4);
    format!(
        "{:.1} {}B/s",
        bytes_per_second as f64 / 1e3f64.powi(power as i32),
        ["", "k", "M", "G", "T"][power as usize]
    )
}

/// `12.4` for 12040.
pub fn cuda_version(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Such as `96 B`, `4 KiB` and `1.5 GiB`. Only a size that is exact has no decimal.
pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let (unit, name) = (1 << (10 * power), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize]);
    match bytes {
        _ if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        ..10_000 => format!("{bytes} B"),
        _ => format!("{:.1} {name}", bytes as f64 / unit as f64),
    }
}

#[test]
fn sizes_are_exact_where_they_look_it() {
    let sizes = [0, 96, 4000, 4096, 3 << 20, (3 << 20) + 1, 3 << 29, u64::MAX].map(size);
    assert_eq!(sizes, ["0 B", "96 B", "4000 B", "4 KiB", "3 MiB", "3.0 MiB", "1.5 GiB", "16.0 EiB"]);
}
