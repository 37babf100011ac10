//! How long a certificate is valid, and when it is due for renewal.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::Decode;

use crate::pod::Wall;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Validity {
    from: Wall,
    pub until: Wall,
}

impl Validity {
    pub fn of(pem: &[u8]) -> Option<Self> {
        let certificate = x509_cert::Certificate::from_der(&CertificateDer::from_pem_slice(pem).ok()?).ok()?;
        let validity = certificate.tbs_certificate().validity();
        let wall = |time: x509_cert::time::Time| i64::try_from(time.to_unix_duration().as_millis()).ok().map(Wall);
        Some(Self { from: wall(validity.not_before)?, until: wall(validity.not_after)? })
    }

    /// Signers date a certificate back by five minutes, which must not make a short one due as soon as it has come.
    pub fn renewal(self, fraction: f64, obtained: Option<Wall>) -> Wall {
        let from = obtained.map_or(self.from, |obtained| obtained.max(self.from));
        Wall(from.0 + ((self.until.0 - from.0) as f64 * fraction) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_late_in_its_life_and_never_at_once() {
        let validity = Validity { from: Wall(0), until: Wall(310_000) };
        assert_eq!(validity.renewal(0.75, None), Wall(232_500));
        assert_eq!(validity.renewal(0.75, Some(Wall(300_000))), Wall(307_500));
    }
}
