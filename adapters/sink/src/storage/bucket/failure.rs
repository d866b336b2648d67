//! What a store's errors may show.

use std::error::Error;

use crate::uri::MASK;

/// The most characters of an error that are shown, since a server can answer with a whole page.
const MAX_CHARS: usize = 600;

#[derive(Clone, Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn add(&mut self, secret: &str) {
        let signatures = secret.split(['?', '&']).filter_map(|pair| pair.strip_prefix("sig="));
        self.0.extend([secret].into_iter().chain(signatures).filter(|it| !it.is_empty()).map(str::to_owned));
    }

    /// The error and its causes on one line. Of an XML answer only the code is kept: the rest can quote the request,
    /// with credentials that came from the environment.
    pub(super) fn describe(&self, error: &object_store::Error) -> String {
        let mut text = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
            let message = cause.to_string();
            if !text.contains(&message) {
                text = format!("{text}: {message}");
            }
            // Credentials are JSON, and the parser quotes what it did not expect.
            if let Some(json) = cause.downcast_ref::<serde_json::Error>().filter(|_| message.contains('"')) {
                text = text.replace(&message, &format!("unexpected JSON at line {}", json.line()));
            }
        }
        if let Some(start) = text.find("<?xml").or_else(|| text.find("<Error")) {
            let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
            text = format!("{}{}", &text[..start], code.map_or("", |(code, _)| code));
        }
        let text = self.0.iter().fold(text, |text, secret| text.replace(secret, MASK));
        text.chars().take(MAX_CHARS).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
    }
}

pub(super) fn of_disk(error: std::io::Error) -> object_store::Error {
    object_store::Error::Generic { store: "file", source: error.into() }
}
