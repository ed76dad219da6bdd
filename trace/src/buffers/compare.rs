//! How two contents of a buffer differ.

use super::{BLOCK, Element};
use crate::words::grouped;

const MOST_SHOWN: usize = 5;

/// Lines that tell the differing elements and the largest error, or `None` if they agree. Floats may
/// be off by `tolerance` times the larger of 1 and the expected value's size.
pub fn differences(element: Option<Element>, expected: &[u8], found: &[u8], tolerance: Option<f64>) -> Option<String> {
    let (unit, element) = (if element.is_some() { "elements" } else { "bytes" }, element.unwrap_or(Element::Uint8));
    let size = element.size();
    let blocks = expected.chunks(BLOCK).zip(found.chunks(BLOCK)).enumerate().filter(|(_, (one, other))| one != other);
    let pairs = blocks
        .flat_map(|(at, (one, other))| (at * BLOCK / size..).zip(one.chunks_exact(size).zip(other.chunks_exact(size))));
    let (mut count, mut shown, mut largest) = (0u64, String::new(), (-1.0, 0));
    for (at, (one, other)) in pairs.filter(|(_, (one, other))| one != other) {
        let (want, got) = (element.value(one), element.value(other));
        let error = match (want.is_nan(), got.is_nan()) {
            (true, true) => 0.0,
            (false, false) => (want - got).abs(),
            _ => f64::INFINITY,
        };
        if element.is_float()
            && error.is_finite()
            && tolerance.is_some_and(|limit| error <= limit * want.abs().max(1.0))
        {
            continue;
        }
        count += 1;
        if count <= MOST_SHOWN as u64 {
            shown += &format!("\n    [{at}] {} -> {}", element.text(one), element.text(other));
        }
        if error > largest.0 {
            largest = (error, at);
        }
    }
    let (total, (error, at)) = (grouped((expected.len() / size) as u64), largest);
    let error = if element == Element::Float64 { format!("{error:?}") } else { format!("{:?}", error as f32) };
    (count > 0)
        .then(|| format!("{} of {total} {unit} differ; the largest error is {error}, at [{at}]{shown}", grouped(count)))
}

#[test]
fn a_tolerance_covers_no_nan_and_no_integer() {
    let bytes = |values: &[f32]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let (expected, float) = (bytes(&[1.0, 1000.0, f32::INFINITY]), Some(Element::Float32));
    assert_eq!(differences(float, &expected, &bytes(&[1.0005, 1000.5, f32::INFINITY]), Some(1e-3)), None);
    assert_eq!(
        differences(float, &expected, &bytes(&[1.5, 1002.0, f32::INFINITY]), Some(1e-3)).unwrap(),
        "2 of 3 elements differ; the largest error is 2.0, at [1]\n    [0] 1.0 -> 1.5\n    [1] 1000.0 -> 1002.0"
    );
    assert!(differences(float, &expected, &bytes(&[f32::NAN, 1000.0, 5.0]), Some(1e9)).unwrap().starts_with("2 of"));
    assert!(differences(Some(Element::Uint8), &[1], &[2], Some(9.0)).is_some());
}
