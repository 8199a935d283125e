//! The argument that picks out quotas, for `status`, `verify` and `report`.

use crate::exit::usage;

#[derive(clap::Args)]
pub(crate) struct QuotaChoice {
    /// Only the quotas with this id or URL, or with this in their name [default: all]
    quota: Option<String>,
    /// As the other commands spell it
    #[arg(long = "quota", hide = true, conflicts_with = "quota")]
    flagged: Option<String>,
}

impl QuotaChoice {
    /// A URL stands for its origin.
    pub(crate) fn wanted(&self) -> Option<String> {
        let text = self.quota.as_ref().or(self.flagged.as_ref())?;
        let origin =
            url::Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
        Some(origin.map_or_else(|| text.clone(), |origin| origin.ascii_serialization()))
    }
}

/// For a choice that matches none of `names`.
pub(crate) fn no_match(names: impl IntoIterator<Item = String>) -> anyhow::Error {
    let names: String =
        names.into_iter().take(20).map(|it| format!("\n  {}", it.escape_debug())).collect();
    usage(format!("no quota has that id or name. Name one of these:{names}"))
}
