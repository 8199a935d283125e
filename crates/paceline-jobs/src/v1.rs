//! How format 1 named a job, so that its journal or checkpoint can be found again.
//!
//! The name was a hash of the URL with its secrets masked. These rules for what counted as a
//! secret are part of that format, and must not follow later changes to [`paceline::Secrets`].

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MIN_LENGTH: usize = 6;
const SECRET: &str = "key token secret auth cookie password passwd signature credential";
const PLAIN: &str = "idempoten page next cursor continu sync sort keyword tokens partition websocket startkey start_key";

/// The URL as format 1 masked it. `given` are the secrets that the user named by flag.
pub(crate) fn masked_url(text: &str, given: &paceline::Secrets) -> String {
    let Ok(url) = Url::parse(text) else {
        return text.into();
    };
    let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let is_number =
        |value: &str| value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_digit());
    let values = pairs
        .filter(|(name, value)| is_secret_name(name) && !is_number(value))
        .map(|(_, value)| value);
    let mut spellings = Vec::new();
    for value in values.chain([url.password().unwrap_or(url.username())]) {
        let plain = percent_decode_str(value).decode_utf8_lossy().into_owned();
        let escaped = utf8_percent_encode(&plain, UNRESERVED).to_string();
        spellings.extend([value.to_owned(), plain, escaped]);
    }
    spellings.retain(|spelling| spelling.len() >= MIN_LENGTH);
    spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    let masked =
        spellings.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"));
    given.mask_data(&masked).into_owned()
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_any = |words: &str| words.split(' ').any(|word| name.contains(word));
    let is_author = name.contains("author") && !name.contains("authoriz");
    (name == "sig" || has_any(SECRET)) && !is_author && !has_any(PLAIN)
}
