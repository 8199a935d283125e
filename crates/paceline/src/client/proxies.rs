//! Which proxy a request goes through, read from the environment as curl and Python read it.

use std::net::IpAddr;

use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::target::Target;

/// People write `DOMAIN\user` and any password into a proxy's URL as they are.
const IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%').remove(b':');
const SYSTEM: &str = "the system's settings";

/// How much of the environment applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct ProxyRules {
    /// Loopback too goes through a proxy, unless `NO_PROXY` names it.
    pub covers_loopback: bool,
    /// `ALL_PROXY` stands in for a missing `HTTP_PROXY` or `HTTPS_PROXY`.
    pub reads_all_proxy: bool,
}

pub(super) struct Proxies {
    http: Option<Setting>,
    https: Option<Setting>,
    exemptions: Vec<Exemption>,
    covers_loopback: bool,
}

struct Setting {
    variable: &'static str,
    /// `None` if the value cannot be read.
    matcher: Option<Matcher>,
}

/// An entry of `NO_PROXY`.
struct Exemption {
    /// Intercepts every host that is not exempt. `None` for `*`.
    others: Option<Matcher>,
    port: Option<u16>,
}

/// A proxy, and where it was named.
pub(super) struct Route {
    pub(super) proxy: Intercept,
    pub(super) variable: &'static str,
}

/// The value is left out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} cannot be read as a proxy's address. Write it as http://HOST:PORT or socks5://HOST:PORT, with any login as USER:PASSWORD@ before the host"
)]
pub(crate) struct UnreadableProxy(&'static str);

impl Proxies {
    pub(super) fn from_system(rules: ProxyRules) -> Self {
        let read = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let mut proxies = Self::read(read, rules);
        let has_variable = ["all_proxy", "ALL_PROXY"].iter().any(|name| read(name).is_some());
        if proxies.http.is_none() && proxies.https.is_none() && !has_variable {
            let system = || Setting { variable: SYSTEM, matcher: Some(Matcher::from_system()) };
            proxies.http = Some(system());
            proxies.https = Some(system());
        }
        proxies
    }

    fn read(variable: impl Fn(&str) -> Option<String>, rules: ProxyRules) -> Self {
        let first = |names: &[&'static str]| {
            let mut values = names.iter().filter_map(|name| Some((*name, variable(name)?)));
            values.find(|(_, value)| !value.trim().is_empty())
        };
        let setting = |names: &[&'static str]| {
            let all = || first(&["all_proxy", "ALL_PROXY"]).filter(|_| rules.reads_all_proxy);
            let (variable, value) = first(names).or_else(all)?;
            Some(Setting { variable, matcher: matcher_for(&value) })
        };
        // Under CGI, a caller's `Proxy` header arrives as HTTP_PROXY.
        let is_cgi = variable("REQUEST_METHOD").is_some();
        let exempt = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1;
        Self {
            http: setting(if is_cgi { &["http_proxy"] } else { &["http_proxy", "HTTP_PROXY"] }),
            https: setting(&["https_proxy", "HTTPS_PROXY"]),
            exemptions: exempt.split([',', ' ']).filter_map(Exemption::read).collect(),
            covers_loopback: rules.covers_loopback,
        }
    }

    pub(super) fn route(&self, uri: &Uri) -> Result<Option<Route>, UnreadableProxy> {
        let target = Target::of_uri(uri);
        let setting = if target.scheme == "https" { &self.https } else { &self.http };
        let Some(Setting { variable, matcher }) = setting else { return Ok(None) };
        let host = target.host.trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_exempt = || self.exemptions.iter().any(|it| it.covers(uri, target.port));
        if (is_local && !self.covers_loopback) || is_exempt() {
            return Ok(None);
        }
        let proxy = matcher.as_ref().ok_or(UnreadableProxy(variable))?.intercept(uri);
        Ok(proxy.map(|proxy| Route { proxy, variable }))
    }

    /// The proxy that is handed this request itself. One with TLS goes through a tunnel instead.
    pub(super) fn forwarding(&self, uri: &Uri) -> Option<Intercept> {
        if uri.scheme() != Some(&Scheme::HTTP) {
            return None;
        }
        let proxy = self.route(uri).ok()??.proxy;
        matches!(proxy.uri().scheme_str(), Some("http" | "https")).then_some(proxy)
    }

    pub(super) fn credential_for(&self, uri: &Uri) -> Option<HeaderValue> {
        self.forwarding(uri)?.basic_auth().cloned()
    }
}

fn matcher_for(value: &str) -> Option<Matcher> {
    let (scheme, rest) = value.trim().split_once("://").unwrap_or(("http", value.trim()));
    let (login, address) = match rest.rsplit_once('@') {
        Some((login, address)) => (format!("{}@", utf8_percent_encode(login, IN_LOGIN)), address),
        None => (String::new(), rest),
    };
    // The matcher would take a port that is no number for none at all.
    url::Url::parse(&format!("http://{address}")).ok()?;
    let url = format!("{}://{login}{address}", scheme.to_ascii_lowercase());
    Matcher::builder().all(url).build_strict().ok()
}

impl Exemption {
    fn read(entry: &str) -> Option<Self> {
        let is_bare_ipv6 = entry.matches(':').count() > 1 && !entry.starts_with('[');
        let with_port = entry.rsplit_once(':').filter(|_| !is_bare_ipv6);
        let (host, port) = match with_port.map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => (host, Some(port)),
            _ => (entry, None),
        };
        if host == "*" {
            return Some(Self { others: None, port });
        }
        let host = host.trim_start_matches('*').trim_matches(['[', ']']);
        let others = Matcher::builder().all("http://proxy.invalid").no(host).build_lossy();
        (!host.is_empty()).then_some(Self { others: Some(others), port })
    }

    fn covers(&self, uri: &Uri, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && self.others.as_ref().is_none_or(|others| others.intercept(uri).is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &str, reads_all_proxy: bool) -> Proxies {
        let value = |name: &str| {
            let mut pairs = variables.split(';').filter_map(|pair| pair.split_once('='));
            Some(pairs.find(|pair| pair.0 == name)?.1.to_owned())
        };
        Proxies::read(value, ProxyRules { covers_loopback: true, reads_all_proxy })
    }

    fn route(proxies: &Proxies, url: &str) -> String {
        match proxies.route(&url.parse().unwrap()) {
            Ok(Some(route)) => route.proxy.uri().to_string(),
            Ok(None) => "direct".into(),
            Err(UnreadableProxy(variable)) => format!("bad {variable}"),
        }
    }

    #[test]
    fn each_setting_leads_to_its_proxy_or_past_it_or_to_an_error() {
        for (variables, url, expected) in [
            ("HTTPS_PROXY=p:1", "https://a.test", "http://p:1/"),
            ("HTTPS_PROXY=p:1", "http://a.test", "direct"),
            ("HTTP_PROXY=p:1;http_proxy=q:2", "http://a.test", "http://q:2/"),
            ("HTTP_PROXY=p:1;REQUEST_METHOD=GET", "http://a.test", "direct"),
            ("ALL_PROXY=SOCKS5H://p:1;https_proxy=", "https://a.test", "socks5h://p:1/"),
            ("http_proxy=p:1;no_proxy=a.test:81", "http://a.test:81", "direct"),
            ("http_proxy=p:1;no_proxy=a.test:81", "http://a.test", "http://p:1/"),
            ("http_proxy=p:1;no_proxy=b.test, *.a.test:80", "http://x.a.test", "direct"),
            ("http_proxy=p:1;no_proxy=[::1]:81", "http://[::1]:81", "direct"),
            ("http_proxy=p:1;no_proxy=::1", "http://[::1]:81", "direct"),
            ("http_proxy=p:1;no_proxy=10.0.0.0/8", "http://10.1.2.3", "direct"),
            ("http_proxy=p:1;no_proxy=*", "http://10.1.2.3", "direct"),
            ("http_proxy=ftp://p:1", "http://a.test", "bad http_proxy"),
            ("ALL_PROXY=http://p:port", "http://a.test", "bad ALL_PROXY"),
            ("http_proxy=not a url", "http://a.test", "bad http_proxy"),
            ("http_proxy=not a url;no_proxy=a.test", "http://a.test", "direct"),
        ] {
            assert_eq!(route(&proxies(variables, true), url), expected, "{variables} {url}");
        }
        assert_eq!(route(&proxies("ALL_PROXY=p:1", false), "http://a.test"), "direct");
    }

    #[test]
    fn a_login_is_taken_as_it_is_written() {
        let proxies = proxies(r"http_proxy=http://office\kim:a@b/c%21@p:1", true);
        let credential = proxies.credential_for(&"http://a.test".parse().unwrap()).unwrap();
        let login = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, r"office\kim:a@b/c!");
        assert_eq!(credential, format!("Basic {login}"));
    }
}
