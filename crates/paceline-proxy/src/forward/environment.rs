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
const BUNDLES: [(&str, &[&str]); 5] = [
    ("SSL_CERT_FILE", &[]),
    ("CURL_CA_BUNDLE", &[]),
    ("REQUESTS_CA_BUNDLE", &["CURL_CA_BUNDLE"]),
    ("HTTPLIB2_CA_CERTS", &[]),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", &[]),
];
/// These outrank a program's own configuration, so they are extended if set, and otherwise left.
const OVERRIDES: [&str; 4] = ["AWS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"];
/// The file for each bundle that the user has not set. `sitecustomize.py` knows it by this name.
const DEFAULT_BUNDLE: &str = "paceline-default.pem";
/// These add to a program's own roots.
const EXTRAS: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

type Roots = Vec<CertificateDer<'static>>;
type Variable = (&'static str, OsString);

/// Writes the roots that this environment gives any program, and those in `also`, to a file in
/// `folder`. The real servers are verified against it. `None` if there are no such roots.
pub fn gather_roots(also: Option<&Path>, folder: &Path) -> io::Result<Option<PathBuf>> {
    let names = BUNDLES.iter().map(|(name, _)| *name).chain(OVERRIDES).chain(EXTRAS);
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
    pub fn environment(&self, address: SocketAddr, folder: &Path) -> io::Result<Vec<Variable>> {
        let url = format!("http://{USER}:{}@{address}", self.password);
        let proxies = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"];
        let mut variables: Vec<_> = proxies.map(|name| (name, url.clone().into())).into();
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, self.exemptions().into())));

        variables.extend(self.bundles(folder)?);
        variables.extend(self.for_git(folder)?);
        variables.extend(self.for_node(folder)?);
        variables.push(self.for_python(folder)?);
        Ok(variables)
    }

    /// Files that hold the roots which a program would have had, and the proxy's authority.
    fn bundles(&self, folder: &Path) -> io::Result<Vec<Variable>> {
        let write = |name: &str, roots: &Roots| {
            let path = folder.join(name);
            fs::write(&path, as_pem(roots) + &self.authority.pem()).map(|()| path)
        };
        let default = write(DEFAULT_BUNDLE, &load_native_certs().certs)?;
        let mut variables = Vec::new();
        for (name, others) in BUNDLES {
            // The system's roots take in SSL_CERT_FILE, and SSL_CERT_DIR with it.
            let mut names = [&name].into_iter().chain(others).filter(|it| **it != "SSL_CERT_FILE");
            let path = match names.find_map(|it| roots_named_by(it)) {
                Some(roots) => write(&format!("{name}.pem"), &roots)?,
                None => default.clone(),
            };
            variables.push((name, path.into()));
        }
        for name in OVERRIDES.into_iter().chain(EXTRAS) {
            let roots = roots_named_by(name).or(EXTRAS.contains(&name).then(Roots::new));
            if let Some(roots) = roots {
                variables.push((name, write(&format!("{name}.pem"), &roots)?.into()));
            }
        }
        Ok(variables)
    }

    /// git trusts a folder of roots beside any file that its configuration names.
    #[cfg(target_os = "linux")]
    fn for_git(&self, folder: &Path) -> io::Result<Option<Variable>> {
        let roots = folder.join("git");
        fs::create_dir(&roots)?;
        let usual = env::var_os("GIT_SSL_CAPATH").unwrap_or("/etc/ssl/certs".into());
        for entry in fs::read_dir(std::path::absolute(usual)?).into_iter().flatten().flatten() {
            std::os::unix::fs::symlink(entry.path(), roots.join(entry.file_name()))?;
        }
        let mut own = fs::File::create_new(roots.join(self.authority.hashed_name()))?;
        io::Write::write_all(&mut own, self.authority.pem().as_bytes())?;
        Ok(Some(("GIT_SSL_CAPATH", roots.into())))
    }

    /// Here git's TLS library may not read a folder.
    #[cfg(not(target_os = "linux"))]
    fn for_git(&self, folder: &Path) -> io::Result<Option<Variable>> {
        let is_set = roots_named_by("GIT_SSL_CAINFO").is_some();
        Ok((!is_set).then(|| ("GIT_SSL_CAINFO", folder.join(DEFAULT_BUNDLE).into())))
    }

    fn for_node(&self, folder: &Path) -> io::Result<[Variable; 2]> {
        let script = folder.join("node.cjs");
        fs::write(&script, include_str!("node.cjs"))?;
        let options = env::var("NODE_OPTIONS").unwrap_or_default();
        let script = serde_json::Value::from(script.to_string_lossy());
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        Ok([
            ("NODE_OPTIONS", format!("--require {script} {options}").into()),
            ("PACELINE_HOSTS", hosts.join(",").into()),
        ])
    }

    fn for_python(&self, folder: &Path) -> io::Result<Variable> {
        let own = folder.join("python");
        fs::create_dir(&own)?;
        fs::write(own.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        fs::write(own.join("authority.pem"), self.authority.pem())?;
        let others = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let paths = [own].into_iter().chain(others.iter().flat_map(env::split_paths));
        Ok(("PYTHONPATH", env::join_paths(paths).map_err(io::Error::other)?))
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
