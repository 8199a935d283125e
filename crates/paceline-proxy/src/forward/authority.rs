//! A certificate authority that lives in memory for one run.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::Tls;

const DAY: Duration = Duration::from_secs(86_400);
/// Apple's systems refuse a server's certificate that is valid for much longer.
const VALID_DAYS: u32 = 390;
const MAX_KEPT: usize = 1024;

pub(super) struct CertificateAuthority {
    name: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<HashMap<String, Tls>>,
}

impl CertificateAuthority {
    pub(super) fn new() -> io::Result<Self> {
        // A name of its own keeps it apart from the authority of an enclosing run.
        let name = format!("Paceline run {}", uuid::Uuid::new_v4().simple());
        let mut params = params_for(Vec::new(), &name).map_err(io::Error::other)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self { name, issuer: issuer.map_err(io::Error::other)?, issued: Mutex::default() })
    }

    /// Its certificate, which holds no secret.
    pub(super) fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// The file name under which OpenSSL looks for it in a folder: the start of the SHA-1 of its
    /// subject, in DER and in lower case.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) fn hashed_name(&self) -> String {
        const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];
        let tagged = |tag: u8, content: &[u8]| [&[tag, content.len() as u8], content].concat();
        let text = tagged(0x0c, self.name.to_ascii_lowercase().as_bytes());
        let subject = tagged(0x31, &tagged(0x30, &[&COMMON_NAME, &text[..]].concat()));
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &subject);
        format!("{:08x}.0", u32::from_le_bytes(std::array::from_fn(|at| hash.as_ref()[at])))
    }

    pub(super) fn tls_for(&self, host: &str) -> io::Result<Tls> {
        let mut issued = self.issued.lock();
        if let Some(tls) = issued.get(host) {
            return Ok(tls.clone());
        }
        let (certificate, key) = self.issue(host).map_err(io::Error::other)?;
        // Only in HTTP/1.1 can a target with raw characters be let in. gRPC offers HTTP/2 alone.
        let tls = Tls::preferring(["http/1.1", "h2"], &certificate, &key)?;
        if issued.len() >= MAX_KEPT {
            issued.clear();
        }
        issued.insert(host.into(), tls.clone());
        Ok(tls)
    }

    fn issue(&self, host: &str) -> Result<(String, String), rcgen::Error> {
        let name = host.trim_matches(['[', ']']).trim_end_matches('.');
        let mut params = params_for(vec![name.into()], "Paceline")?;
        // Python verifies strictly since 3.13, and wants all of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }
}

fn params_for(hosts: Vec<String>, name: &str) -> Result<CertificateParams, rcgen::Error> {
    let (mut params, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + VALID_DAYS * DAY).into());
    Ok(params)
}
