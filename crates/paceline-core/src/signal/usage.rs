//! The tokens that an answer says its request used.

use serde_json::Value;

use super::values::bounded_count;

/// An event with more bytes than this is not searched for usage.
const MAX_EVENT: usize = 64 * 1024;

/// The tokens that an answer says its request used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    input: Option<f64>,
    output: Option<f64>,
    total: Option<f64>,
}

impl Usage {
    /// From a whole answer or one event of a stream, which may wrap the answer in one object more.
    pub(super) fn of(json: &Value) -> Self {
        let own = |node: &Value| {
            ["usage", "usageMetadata"]
                .iter()
                .find_map(|name| node.get(name).filter(|it| it.is_object()).cloned())
        };
        let Some(usage) = own(json).or_else(|| json.as_object()?.values().find_map(own)) else {
            return Self::default();
        };
        let first = |keys: [&str; 3]| {
            keys.iter()
                .find_map(|key| usage.get(key)?.as_f64().filter(|it| *it >= 0.0))
                .map(bounded_count)
        };
        Self {
            input: first(["input_tokens", "prompt_tokens", "promptTokenCount"]),
            output: first(["output_tokens", "completion_tokens", "candidatesTokenCount"]),
            total: first(["total_tokens", "tokens", "totalTokenCount"]),
        }
    }

    /// Adds what a piece of a streamed answer says. An event that is split between two pieces is
    /// missed, which costs only one sample.
    pub fn read_stream(&mut self, piece: &[u8]) {
        let lines = piece.split(|byte| *byte == b'\n').filter(|line| line.len() <= MAX_EVENT);
        for line in lines.filter(|line| memchr::memmem::find(line, b"\"usage").is_some()) {
            let json = serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line));
            let Self { input, output, total } = Self::of(&json.unwrap_or_default());
            *self = Self {
                input: input.or(self.input),
                output: output.or(self.output),
                total: total.or(self.total),
            };
        }
    }

    pub(crate) fn in_unit(&self, unit: &str) -> Option<f64> {
        match unit {
            "input-tokens" => self.input,
            "output-tokens" => self.output,
            "tokens" => self.total.or(self.input.map(|input| input + self.output.unwrap_or(0.0))),
            _ => None,
        }
    }
}
