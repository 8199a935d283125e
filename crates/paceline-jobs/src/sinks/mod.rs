//! Where results go.

pub(crate) mod output;
pub(crate) mod spreadsheet;
