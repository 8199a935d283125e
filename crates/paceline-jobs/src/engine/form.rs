//! Writes JSON as a form.

use paceline::RawJson;
use serde_json::value::RawValue;
use url::form_urlencoded::Serializer;

/// Anything deeper is sent as JSON text.
const MAX_DEPTH: usize = 32;

/// An object's members become `a[b]`, a list of values repeats its name, and a list of objects
/// becomes `a[0][b]`. Null is an empty value.
pub(super) fn encode(json: &RawValue) -> String {
    let mut form = Serializer::new(String::new());
    for (name, value) in json.members().unwrap_or_default() {
        add(&mut form, &name, value, MAX_DEPTH);
    }
    form.finish()
}

fn add(form: &mut Serializer<String>, name: &str, value: &RawValue, depth: usize) {
    if let Some(members) = value.members().filter(|_| depth > 0) {
        members
            .iter()
            .for_each(|(inner, value)| add(form, &format!("{name}[{inner}]"), value, depth - 1));
    } else if let Some(items) = value.items().filter(|_| depth > 0) {
        for (index, item) in items.into_iter().enumerate() {
            let is_nested = item.is_object() || item.is_array();
            add(
                form,
                &if is_nested { format!("{name}[{index}]") } else { name.into() },
                item,
                depth - 1,
            );
        }
    } else {
        let whole = if value.get() == "null" { "" } else { value.get() };
        form.append_pair(name, &value.text().unwrap_or(whole.into()));
    }
}
