//! A workbook's cells that are merged down a column. The file has the value in the first row
//! only, and a person reads it as every row's.

use std::collections::{BTreeMap, HashMap};

use calamine::Dimensions;

pub(super) struct Merged {
    /// The last row of each, by its first row and its column.
    ends: HashMap<(u32, usize), u32>,
    /// The last row and the text of those that have begun, by column.
    open: BTreeMap<usize, (u32, String)>,
}

/// What one row took from the rows above it.
#[derive(Default)]
pub(super) struct Copied {
    pub(super) cells: usize,
    pub(super) bytes: usize,
}

impl Merged {
    pub(super) fn of(regions: Vec<Dimensions>) -> Self {
        let tall = regions.into_iter().filter(|it| it.end.0 > it.start.0);
        let ends = tall.map(|it| ((it.start.0, it.start.1 as usize), it.end.0)).collect();
        Self { ends, open: BTreeMap::new() }
    }

    /// Gives a row the values from above. Rows must come in order.
    pub(super) fn fill(&mut self, row: u32, cells: &mut [String]) -> Copied {
        let mut copied = Copied::default();
        self.open.retain(|_, (end, text)| *end >= row && !text.is_empty());
        for (column, cell) in cells.iter_mut().enumerate() {
            if let Some(end) = self.ends.remove(&(row, column)) {
                self.open.insert(column, (end, cell.clone()));
            } else if let Some((_, text)) = self.open.get(&column).filter(|_| cell.is_empty()) {
                (copied.cells, copied.bytes) = (copied.cells + 1, copied.bytes + text.len());
                cell.clone_from(text);
            }
        }
        copied
    }
}
