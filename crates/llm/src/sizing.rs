//! Fits texts to what a model can read at once.

/// The size to which the longer of `sizes` must be cut, for all to take at most `allowance` together. Short ones stay
/// whole, and leave what they do not need to the rest.
pub fn fair_share(sizes: impl Iterator<Item = usize>, allowance: usize) -> usize {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_unstable();
    let mut left = allowance;
    for (index, &size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - index);
        if size > share {
            return share;
        }
        left -= size;
    }
    usize::MAX
}

/// At most `bytes` of `text` from `offset` on, and where that ends. It ends with a line, unless that would halve it.
pub fn piece(text: &str, offset: usize, bytes: usize) -> (&str, usize) {
    let start = text.floor_char_boundary(offset);
    let rest = &text[start..];
    let most = &rest[..rest.floor_char_boundary(bytes)];
    let line_end = most.rfind('\n').filter(|&end| end >= bytes / 2 && most.len() < rest.len());
    let piece = line_end.map_or(most, |end| &most[..=end]);
    (piece, start + piece.len())
}

/// How many of `sizes`, from the first on, take at most `allowance` together.
pub fn count_fitting(sizes: impl Iterator<Item = u64>, allowance: u64) -> usize {
    let mut sum = 0_u64;
    let mut count = 0;
    for size in sizes {
        sum = sum.saturating_add(size);
        if sum > allowance {
            break;
        }
        count += 1;
    }
    count
}
