//! Logging in with PLAIN (RFC 4616) or SCRAM (RFC 5802). Like the brokers, it takes a password's bytes as they are.

use std::io;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};
use tokio::time::Instant;

use super::code::Code;
use super::link::Link;
use super::wire::{Api, Reader, put_string};

/// Kafka allows 4,096 to 16,384. Fewer would cheapen guessing the password, and many more would hold a thread.
const ITERATIONS: RangeInclusive<u32> = 4096..=1 << 20;

#[derive(Clone, Copy)]
pub(in crate::kafka) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub(in crate::kafka) fn named(name: &str) -> Option<Self> {
        [Self::Plain, Self::ScramSha256, Self::ScramSha512].into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(in crate::kafka) struct Login {
    pub(in crate::kafka) mechanism: Mechanism,
    pub(in crate::kafka) user: String,
    pub(in crate::kafka) password: String,
}

impl Login {
    /// A refusal is of kind `PermissionDenied`.
    pub(super) async fn perform(&self, link: &mut Link) -> io::Result<()> {
        let (name, mut request) = (self.mechanism.name(), Vec::new());
        put_string(&mut request, name);
        let read = |answer: &mut Reader<'_>| Ok((Code::read(answer)?, answer.array(Reader::string)?.join(", ")));
        match link.call(Api::SASL_HANDSHAKE, &[&request], read).await? {
            (Code::NONE, _) => {}
            (_, offered) if offered.is_empty() => return Err(refused("this port takes no SASL login")),
            (_, offered) => return Err(refused(format!("this port takes {offered}, and not {name}"))),
        }
        let hash = match self.mechanism {
            Mechanism::Plain => return exchange(link, &format!("\0{}\0{}", self.user, self.password)).await.map(drop),
            Mechanism::ScramSha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Mechanism::ScramSha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        let scram = Scram { login: self, hash, nonce: uuid::Uuid::new_v4().simple().to_string() };
        let challenge = exchange(link, &format!("n,,{}", scram.opening())).await?;
        let (proof, expected) = scram.answer(&challenge).ok_or_else(|| refused("its SCRAM challenge is not valid"))?;
        match exchange(link, &proof).await?.split(',').next() == Some(&expected) {
            true => Ok(()),
            false => Err(refused("it does not prove that it knows the password")),
        }
    }
}

async fn exchange(link: &mut Link, message: &str) -> io::Result<String> {
    let has_lifetime = link.version(Api::SASL_AUTHENTICATE) >= Some(1);
    let read = |answer: &mut Reader<'_>| match (Code::read(answer)?, answer.string()?) {
        (Code::NONE, _) => {
            let text = String::from_utf8_lossy(answer.bytes()?).into_owned();
            Ok((text, if has_lifetime { answer.i64()? } else { 0 }))
        }
        (code, reason) => Err(refused(format!("{reason} ({code})"))),
    };
    let (began, length) = (Instant::now(), (message.len() as i32).to_be_bytes());
    let (text, lifetime_ms) = link.call(Api::SASL_AUTHENTICATE, &[&length, message.as_bytes()], read).await?;
    if lifetime_ms > 0 {
        link.expiry = began.checked_add(Duration::from_millis(lifetime_ms.unsigned_abs() / 4 * 3));
    }
    Ok(text)
}

fn refused(reason: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("cannot log in: {reason}"))
}

struct Scram<'a> {
    login: &'a Login,
    hash: (hmac::Algorithm, pbkdf2::Algorithm),
    nonce: String,
}

impl Scram<'_> {
    fn opening(&self) -> String {
        format!("n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    /// Returns the client's last message, and the one that the broker has to reply with.
    fn answer(&self, challenge: &str) -> Option<(String, String)> {
        let mut fields = challenge.split(',');
        let mut field = |prefix| fields.next()?.strip_prefix(prefix);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
        let iterations =
            field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count)).and_then(NonZeroU32::new)?;

        let (mac, derivation) = self.hash;
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, self.login.password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let (client_key, server_key) = (sign(&salted, "Client Key"), sign(&salted, "Server Key"));
        // `biws` is the base64 of `n,,`: no channel binding.
        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.opening());
        let signature = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
        let verifier = BASE64_STANDARD.encode(sign(server_key.as_ref(), &transcript));
        Some((format!("{unproven},p={}", BASE64_STANDARD.encode(proof)), format!("v={verifier}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";

    fn login(user: &str) -> Login {
        Login { mechanism: Mechanism::ScramSha256, user: user.into(), password: "pencil".into() }
    }

    fn scram(login: &Login) -> Scram<'_> {
        Scram { login, hash: (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256), nonce: NONCE.into() }
    }

    #[test]
    fn proofs_are_those_of_rfc_7677() {
        let nonce = format!("r={NONCE}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let (proof, expected) =
            scram(&login("user")).answer(&format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")).unwrap();
        assert_eq!(proof, format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn user_name_stays_one_field() {
        assert_eq!(scram(&login("a,r=b")).opening(), format!("n=a=2Cr=3Db,r={NONCE}"));
    }

    #[test]
    fn weak_or_foreign_challenge_gets_no_proof() {
        for (nonce, iterations) in [("other", 4096), (NONCE, 1), (NONCE, u32::MAX)] {
            assert_eq!(scram(&login("user")).answer(&format!("r={nonce}x,s=AAAA,i={iterations}")), None);
        }
    }
}
