//! The heaviest few of a stream.

/// Keeps the heaviest items that it is offered; of equals, the first.
pub struct Top<T> {
    limit: usize,
    items: Vec<((u64, u64), T)>,
}

impl<T> Top<T> {
    /// Room for `limit` items.
    pub fn new(limit: usize) -> Self {
        Top { limit, items: Vec::new() }
    }

    /// Offers an item, which is made only if it is kept.
    pub fn offer(&mut self, weight: (u64, u64), item: impl FnOnce() -> T) {
        if self.items.len() >= self.limit && self.items.last().is_none_or(|last| last.0 >= weight) {
            return;
        }
        let place = self.items.partition_point(|(other, _)| *other >= weight);
        self.items.insert(place, (weight, item()));
        self.items.truncate(self.limit);
    }

    /// The items, the heaviest first.
    pub fn finish(self) -> Vec<T> {
        self.weighed().map(|(_, item)| item).collect()
    }

    /// The same, each with its weight.
    pub fn weighed(self) -> impl Iterator<Item = ((u64, u64), T)> {
        self.items.into_iter()
    }
}
