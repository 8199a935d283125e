//! A certificate authority that lives in memory for one run.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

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
        Ok(Self { issuer: issuer.map_err(io::Error::other)?, issued: Mutex::default() })
    }

    /// Its certificate, which holds no secret.
    pub(super) fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub(super) fn tls_for(&self, host: &str) -> io::Result<Tls> {
        let mut issued = self.issued.lock();
        if let Some(tls) = issued.get(host) {
            return Ok(tls.clone());
        }
        let (certificate, key) = self.issue(host).map_err(io::Error::other)?;
        let tls = Tls::from_pem(&certificate, &key)?;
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
