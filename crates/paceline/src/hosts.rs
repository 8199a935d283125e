//! The hosts whose requests are paced, in a program that also calls others.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::uri::Authority;

use crate::target::{Target, parse_url};

/// A host's name or address, `*.NAME` for the names under it, or `*` for all. Each may have a port.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct HostPattern {
    /// In lower case. An IPv6 address keeps its brackets.
    name: String,
    port: Option<u16>,
}

impl HostPattern {
    /// The one HTTPS origin that it names, unless it is a wildcard.
    pub fn origin(&self) -> Option<String> {
        (!self.name.starts_with('*')).then(|| format!("https://{self}"))
    }

    /// Whether any of these patterns names the host of this URL. The error says how to write one.
    pub fn any_covers(patterns: &[String], url: &str) -> Result<bool, &'static str> {
        let patterns: Vec<Self> = patterns.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
        let Ok(url) = parse_url(url) else { return Ok(false) };
        let target = Target::of_url(&url);
        Ok(patterns.iter().any(|pattern| pattern.matches(target.host, target.port)))
    }

    /// Whether it names this host on this port.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.matches_name(host)
    }

    fn matches_name(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.name.strip_prefix('*').map_or(host == self.name, |suffix| host.ends_with(suffix))
    }

    /// Whether an entry of `NO_PROXY` might, as some program reads it, exempt one of its hosts.
    pub fn may_be_exempt_by(&self, entry: &str) -> bool {
        let entry = entry.trim().trim_start_matches(['*', '.']).to_ascii_lowercase();
        let name = self.name.trim_start_matches(['*', '.']);
        if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            let is_range = entry.contains(['/', '*']);
            return entry.is_empty() || is_range || entry.contains(&address.to_string());
        }
        let exempt = entry.split(':').next().filter(|_| !entry.contains("::")).unwrap_or(&entry);
        name.ends_with(exempt) || self.matches_name(exempt)
    }
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mistake = "write a host such as api.example.com, api.example.com:8443 or '*.example.com', with no scheme or path";
        let authority: Authority = text.to_ascii_lowercase().parse().map_err(|_| mistake)?;
        let (name, port) = (authority.host(), authority.port_u16());
        let has_stray_star = name != "*" && name.strip_prefix("*.").unwrap_or(name).contains('*');
        let has_extras = port.is_none() && name != authority.as_str();
        if name.is_empty() || has_stray_star || has_extras || text.contains(['@', ',']) {
            return Err(mistake);
        }
        Ok(Self { name: name.trim_end_matches('.').into(), port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_matches_whole_labels_and_its_own_port() {
        for (text, host, port, expected) in [
            ("API.example.com", "api.example.com.", 80, true),
            ("example.com", "api.example.com", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "badexample.com", 443, false),
            ("example.com:8443", "example.com", 443, false),
            ("[::1]:8443", "[::1]", 8443, true),
            ("*", "127.0.0.1", 1, true),
        ] {
            assert_eq!(pattern(text).matches(host, port), expected, "{text} {host}");
        }
    }

    #[test]
    fn a_url_or_a_list_is_no_pattern() {
        for text in ["https://a.test", "a.test/v1", "a.test,b.test", "a*.test", "a.test:x", ""] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_exemptions_that_may_cover_a_named_host_are_in_the_way() {
        for (text, entry, expected) in [
            ("api.example.com", ".example.com", true),
            ("api.example.com", "api.example.com:443", true),
            ("api.example.com", "*", true),
            ("api.example.com", "::1", false),
            ("api.example.com", "localhost", false),
            ("*.example.com", "api.example.com", true),
            ("127.0.0.1:8443", "127.0.0.0/8", true),
            ("127.0.0.1", "internal.test", false),
            ("*", "internal.test", true),
        ] {
            assert_eq!(pattern(text).may_be_exempt_by(entry), expected, "{text} {entry}");
        }
    }
}
