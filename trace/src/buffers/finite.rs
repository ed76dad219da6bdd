//! Finds the NaNs and infinities that a launch has added to a buffer.

use super::{BLOCK, Element};

const WORDS: usize = BLOCK / 2 / 64;

/// A bit for each element of a block.
type Marks = [u64; WORDS];

/// Where a buffer is not finite. Only the blocks that have any such element are listed.
#[derive(Default)]
pub struct Spots {
    blocks: Vec<Block>,
    seen: u64,
}

#[derive(Clone, Copy, Default)]
struct Block {
    /// The index of its first element.
    start: u64,
    nans: Marks,
    infinities: Marks,
}

impl Block {
    fn has_any(&self) -> bool {
        [self.nans, self.infinities] != [[0; WORDS]; 2]
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Added {
    pub count: u64,
    pub first: u64,
}

/// The exponent's bits in each element of a word, and the lowest of them.
fn exponents(element: Element) -> (u64, u64) {
    let mask: u64 = match element {
        Element::Float16 => 0x7c00_7c00_7c00_7c00,
        Element::Bfloat16 => 0x7f80_7f80_7f80_7f80,
        Element::Float32 => 0x7f80_0000_7f80_0000,
        _ => 0x7ff0_0000_0000_0000,
    };
    (mask, mask & !(mask << 1))
}

impl Spots {
    pub fn add(&mut self, element: Element, piece: &[u8]) {
        let (mask, lowest) = exponents(element);
        // An exponent that is all ones carries into the sign's place.
        let carries = |block: &[u8; BLOCK]| {
            block.as_chunks().0.iter().fold(0, |all, &word| all | ((u64::from_le_bytes(word) & mask) + lowest)) & !mask
        };
        let (blocks, rest) = piece.as_chunks::<BLOCK>();
        for (at, block) in (self.seen..).step_by(BLOCK).zip(blocks).filter(|(_, block)| carries(block) != 0) {
            self.mark(element, at, block);
        }
        self.seen += piece.len() as u64;
        if !rest.is_empty() {
            self.mark(element, self.seen - rest.len() as u64, rest);
        }
    }

    fn mark(&mut self, element: Element, at: u64, bytes: &[u8]) {
        let mut block = Block { start: at / element.size() as u64, ..Block::default() };
        for (index, value) in bytes.chunks_exact(element.size()).map(|bytes| element.value(bytes)).enumerate() {
            block.nans[index / 64] |= u64::from(value.is_nan()) << (index % 64);
            block.infinities[index / 64] |= u64::from(value.is_infinite()) << (index % 64);
        }
        self.blocks.extend(Some(block).filter(Block::has_any));
    }

    /// OpenCL pads a vector of three to four.
    pub fn drop_padding(&mut self) {
        self.blocks.retain_mut(|block| {
            block.nans.iter_mut().chain(&mut block.infinities).for_each(|bits| *bits &= 0x7777_7777_7777_7777);
            block.has_any()
        });
    }

    pub fn is_finite(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The NaNs, or else the infinities, where `before` had none.
    pub fn since(&self, before: &Spots, wants_nans: bool) -> Option<Added> {
        let marks = |block: &Block| if wants_nans { block.nans } else { block.infinities };
        let words = self.blocks.iter().flat_map(|block| {
            let old = before.blocks.binary_search_by_key(&block.start, |old| old.start);
            let (new, old) = (marks(block), old.map_or([0; WORDS], |at| marks(&before.blocks[at])));
            (0..WORDS).map(move |at| (block.start + 64 * at as u64, new[at] & !old[at]))
        });
        let mut added = words.filter(|&(_, bits)| bits != 0).peekable();
        let first = added.peek().map(|&(start, bits)| start + u64::from(bits.trailing_zeros()))?;
        Some(Added { first, count: added.map(|(_, bits)| u64::from(bits.count_ones())).sum() })
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 64, ..crate::seeded()
    })]
    #[test]
    fn it_agrees_with_a_look_at_each_element(
        after in proptest::collection::vec(proptest::sample::select(&[0u8, 0, 0x7c, 0x7f, 0x80, 0xf0, 0xff, 1][..]), 0..1500),
        kept in 0..1500usize,
    ) {
        let before = Vec::from_iter(after.iter().enumerate().map(|(at, &byte)| if at < kept { byte } else { 0 }));
        for element in [Element::Float16, Element::Bfloat16, Element::Float32, Element::Float64] {
            let [old, new] = [&before, &after].map(|bytes| {
                let mut spots = Spots::default();
                bytes.chunks(2 * BLOCK).for_each(|piece| spots.add(element, piece));
                spots
            });
            for (wants_nans, is_bad) in [(true, f64::is_nan as fn(f64) -> bool), (false, f64::is_infinite)] {
                let [was, is] = [&before, &after]
                    .map(|bytes| Vec::from_iter(bytes.chunks_exact(element.size()).map(|one| is_bad(element.value(one)))));
                let added = Vec::from_iter((0..is.len()).filter(|&at| is[at] && !was[at]));
                let expected = added.first().map(|&first| Added { first: first as u64, count: added.len() as u64 });
                assert_eq!(new.since(&old, wants_nans), expected);
            }
        }
    }
}
