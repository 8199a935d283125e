//! Reads a response as `curl -i` prints it.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const MAX_HEADERS: usize = 1000;

/// curl prints a head for each redirect, proxy tunnel and `100 Continue` before the final one.
pub(crate) fn last_response(input: &[u8]) -> Result<(StatusCode, HeaderMap, &[u8]), String> {
    let mut rest = input.trim_ascii_start();
    loop {
        let status = status_line(take_line(&mut rest));
        let status = status
            .ok_or("the input must start with a status line such as 'HTTP/2 429'; use curl -si")?;
        let mut headers = HeaderMap::new();
        loop {
            let line = take_line(&mut rest);
            if line.is_empty() {
                break;
            }
            if headers.len() == MAX_HEADERS {
                return Err(format!("the response has over {MAX_HEADERS} headers"));
            }
            if let Some((name, value)) = header_line(line) {
                headers.append(name, value);
            }
        }
        let mut ahead = rest;
        if status_line(take_line(&mut ahead)).is_none() {
            return Ok((status, headers, rest));
        }
    }
}

fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let end = rest.iter().position(|byte| *byte == b'\n').map_or(rest.len(), |at| at + 1);
    rest.split_off(..end).unwrap_or_default().trim_ascii()
}

fn status_line(line: &[u8]) -> Option<StatusCode> {
    let mut words = str::from_utf8(line.get(..line.len().min(16))?).ok()?.split_whitespace();
    words.next().filter(|version| version.to_ascii_uppercase().starts_with("HTTP/"))?;
    words.next()?.parse().ok()
}

fn header_line(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
    let name = HeaderName::from_bytes(name.trim_ascii()).ok()?;
    Some((name, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
}
