//! The flags that choose an issuer and set ACME up.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use data_encoding::BASE64URL_NOPAD;
use fleetgate_shared::{https, pem, text};
use instant_acme::ExternalAccountKey;
use plan::issuer::Choice;
use rustls::pki_types::CertificateDer;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const LETS_ENCRYPT_LIMIT: u32 = 50;

#[derive(Args, Clone)]
pub(crate) struct IssuerSettings {
    /// Who signs hosts' certificates: builtin, acme, or cert-manager's Issuer/NAME, ClusterIssuer/NAME or KIND.GROUP/NAME.
    #[arg(long = "issuer", env = "FLEETGATE_ISSUER", default_value = "builtin", value_name = "ISSUER")]
    pub(crate) choice: Choice,
    /// The ACME server. Using it accepts its terms of service.
    #[arg(long, env = "FLEETGATE_ACME_DIRECTORY", default_value = LETS_ENCRYPT, value_parser = fleetgate_shared::kubernetes::client::https_url, value_name = "URL")]
    pub(super) acme_directory: String,
    /// The contact of the ACME account.
    #[arg(long, env = "FLEETGATE_ACME_EMAIL", value_name = "ADDRESS")]
    pub(super) acme_email: Option<String>,
    /// A PEM file with the roots of the ACME server's own certificate [default: the system's]
    #[arg(long, env = "FLEETGATE_ACME_CA", value_name = "FILE")]
    acme_ca: Option<PathBuf>,
    /// The key ID for external account binding, if the CA has given you one.
    #[arg(long, env = "FLEETGATE_ACME_EAB_KEY_ID", value_name = "ID", requires = "acme_eab_key_file")]
    acme_eab_key_id: Option<String>,
    /// A file with the HMAC key for external account binding, in base64url as the CA shows it.
    #[arg(long, env = "FLEETGATE_ACME_EAB_KEY_FILE", value_name = "FILE", requires = "acme_eab_key_id")]
    acme_eab_key_file: Option<PathBuf>,
    /// The profile of the certificates to order, such as tlsserver [default: the ACME server's]
    #[arg(long, env = "FLEETGATE_ACME_PROFILE", value_name = "NAME")]
    pub(super) acme_profile: Option<String>,
    /// How many new certificates a week the ACME server allows a registered domain. Only doctor and an alert use it;
    /// 0 turns their warnings off [default: 50 for Let's Encrypt, else 0]
    #[arg(long, env = "FLEETGATE_ACME_WEEKLY_LIMIT", value_name = "COUNT")]
    acme_weekly_limit: Option<u32>,
}

impl IssuerSettings {
    pub(crate) fn acme_roots(&self) -> anyhow::Result<Option<Vec<CertificateDer<'static>>>> {
        let Some(file) = &self.acme_ca else { return Ok(None) };
        let text = text::read(file).with_context(|| format!("--acme-ca: cannot read {}", file.display()))?;
        let mut roots = pem::certificates(&text);
        roots.retain(https::is_usable_root);
        ensure!(!roots.is_empty(), "--acme-ca: the file holds no certificate in PEM");
        Ok(Some(roots))
    }

    /// Reads the file anew, so that a corrected key needs no restart.
    pub(crate) fn external_account(&self) -> anyhow::Result<Option<ExternalAccountKey>> {
        let Some((id, file)) = self.acme_eab_key_id.as_ref().zip(self.acme_eab_key_file.as_ref()) else {
            return Ok(None);
        };
        // The message leaves the path out, in case someone has given the key itself in its place.
        let text = text::read(file).context("--acme-eab-key-file: cannot read the file")?;
        let key =
            hmac_key(&text).context("--acme-eab-key-file: the file must hold only the key, in base64url")?;
        Ok(Some(ExternalAccountKey::new(id.trim().into(), &key)))
    }

    pub(super) fn weekly_limit(&self) -> u32 {
        let usual = if self.acme_directory == LETS_ENCRYPT { LETS_ENCRYPT_LIMIT } else { 0 };
        self.acme_weekly_limit.unwrap_or(usual)
    }
}

/// Takes padding and the standard alphabet too, since CAs differ.
fn hmac_key(text: &str) -> Option<Vec<u8>> {
    let text = text.trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
    BASE64URL_NOPAD.decode(text.as_bytes()).ok().filter(|key| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        settings: IssuerSettings,
    }

    fn settings(flags: &[&str]) -> IssuerSettings {
        Line::try_parse_from([&["serve"], flags].concat()).unwrap().settings
    }

    #[test]
    fn the_key_is_read_in_either_alphabet_and_no_error_shows_it() {
        assert_eq!(["-_8\n", "+/8="].map(hmac_key), [Some(vec![0xfb, 0xff]), Some(vec![0xfb, 0xff])]);
        assert_eq!(["", "key: abcd"].map(hmac_key), [None, None]);

        let mistaken = settings(&["--acme-eab-key-id=id", "--acme-eab-key-file=c2VjcmV0"]);
        let error = format!("{:#}", mistaken.external_account().err().unwrap());
        assert!(error.contains("cannot read the file") && !error.contains("c2VjcmV0"), "{error}");
    }

    #[test]
    fn only_lets_encrypt_has_a_limit_by_default() {
        let limit = |flags: &[&str]| settings(flags).weekly_limit();
        let other = "--acme-directory=https://127.0.0.1/dir";
        assert_eq!([limit(&[]), limit(&[other]), limit(&["--acme-weekly-limit=300"])], [50, 0, 300]);
    }
}
