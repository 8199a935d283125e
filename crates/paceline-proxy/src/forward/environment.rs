//! The variables that make a program use the proxy and trust its authority.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::{ForwardProxy, USER};

/// Each variable that names a program's roots, and those that the program tries if it is not set.
/// With none of them set, a program has the system's roots.
const BUNDLES: [(&str, &[&str]); 9] = [
    ("SSL_CERT_FILE", &[]),
    ("CURL_CA_BUNDLE", &[]),
    ("REQUESTS_CA_BUNDLE", &["CURL_CA_BUNDLE"]),
    ("AWS_CA_BUNDLE", &["REQUESTS_CA_BUNDLE"]),
    ("PIP_CERT", &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]),
    ("GIT_SSL_CAINFO", &[]),
    ("CARGO_HTTP_CAINFO", &[]),
    ("HTTPLIB2_CA_CERTS", &[]),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", &[]),
];
/// These add to a program's own roots.
const EXTRAS: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

type Roots = Vec<CertificateDer<'static>>;

/// Writes the roots that this environment gives any program, and those in `also`, to a file in
/// `folder`. The real servers are verified against it. `None` if there are no such roots.
pub fn gather_roots(also: Option<&Path>, folder: &Path) -> io::Result<Option<PathBuf>> {
    let names = BUNDLES.iter().map(|(name, _)| *name).chain(EXTRAS);
    let mut roots: Roots = names.filter_map(roots_named_by).flatten().collect();
    if let Some(path) = also {
        let own = roots_at(path);
        if own.is_empty() {
            return Err(io::Error::other(format!("{} holds no PEM certificate", path.display())));
        }
        roots.extend(own);
    }
    roots.sort_by(|a, b| a[..].cmp(&b[..]));
    roots.dedup();
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    let path = folder.join("upstream.pem");
    fs::write(&path, as_pem(&roots))?;
    Ok((!roots.is_empty()).then_some(path))
}

impl ForwardProxy {
    /// The variables for a program that is to use this proxy at `address`. The files that they name
    /// are written to `folder`, and hold no secret.
    pub fn environment(
        &self,
        address: SocketAddr,
        folder: &Path,
    ) -> io::Result<Vec<(&'static str, OsString)>> {
        let url = format!("http://{USER}:{}@{address}", self.password);
        let proxies = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"];
        let mut variables: Vec<_> = proxies.map(|name| (name, url.clone().into())).into();
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, self.exemptions().into())));

        let (system, own) = (load_native_certs().certs, self.authority.pem());
        let bundles = BUNDLES.map(|(name, others)| {
            // The system's roots take in SSL_CERT_FILE, and SSL_CERT_DIR with it.
            let mut names = [&name].into_iter().chain(others).filter(|it| **it != "SSL_CERT_FILE");
            (name, names.find_map(|it| roots_named_by(it)).unwrap_or_else(|| system.clone()))
        });
        let extras = EXTRAS.map(|name| (name, roots_named_by(name).unwrap_or_default()));
        for (name, roots) in bundles.into_iter().chain(extras) {
            let path = folder.join(format!("{name}.pem"));
            fs::write(&path, as_pem(&roots) + &own)?;
            variables.push((name, path.into()));
        }

        let script = folder.join("node.cjs");
        fs::write(&script, include_str!("node.cjs"))?;
        let options = env::var("NODE_OPTIONS").unwrap_or_default();
        let script = serde_json::Value::from(script.to_string_lossy());
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        variables.extend([
            ("NODE_OPTIONS", format!("--require {script} {options}").into()),
            ("PACELINE_HOSTS", hosts.join(",").into()),
        ]);
        Ok(variables)
    }

    /// `NO_PROXY`, less any entry that could take a named host round the proxy.
    fn exemptions(&self) -> String {
        let lists = ["no_proxy", "NO_PROXY"].iter().filter_map(|name| env::var(name).ok());
        let list = lists.max_by_key(String::len).unwrap_or_default();
        let is_harmless = |entry: &&str| !self.hosts.iter().any(|it| it.may_be_exempt_by(entry));
        list.split([',', ' ']).filter(is_harmless).collect::<Vec<_>>().join(",")
    }
}

fn roots_named_by(variable: &str) -> Option<Roots> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(|path| roots_at(path.as_ref()))
}

fn roots_at(path: &Path) -> Roots {
    let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
    load_certs_from_paths(file, folder).certs
}

fn as_pem(roots: &Roots) -> String {
    let blocks: Vec<_> = roots.iter().map(|it| pem::Pem::new("CERTIFICATE", it.to_vec())).collect();
    pem::encode_many(&blocks)
}
