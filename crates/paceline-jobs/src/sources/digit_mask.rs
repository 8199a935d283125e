//! Number formats such as `00000` and `000-00-0000`. Excel stores a postcode or an account number
//! that has one as a plain number, and only the format shows its leading zeros.

/// The number as Excel shows it, if the format is of this kind and the number is whole.
pub(super) fn apply(format: &str, number: f64) -> Option<String> {
    let is_whole = number.fract() == 0.0 && (0.0..1e15).contains(&number);
    if !is_whole || !is_mask(format) {
        return None;
    }
    let mut digits = format!("{number:.0}");
    let mut shown = Vec::new();
    for mark in format.chars().rev().filter(|it| !matches!(it, '\\' | '"')) {
        shown.push(if mark == '0' { digits.pop().unwrap_or('0') } else { mark });
    }
    digits.extend(shown.into_iter().rev());
    Some(digits)
}

pub(super) fn is_mask(format: &str) -> bool {
    format.starts_with("00") && format.chars().all(|mark| "0- \\\"".contains(mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mask_of_digits_changes_a_number() {
        assert_eq!(apply("00000", 412.0).unwrap(), "00412");
        assert_eq!(apply("00000", 1_234_567.0).unwrap(), "1234567");
        assert_eq!(apply("000\\-00\\-0000", 1_234_567.0).unwrap(), "001-23-4567");
        for (format, number) in [("0", 4.0), ("0.00", 4.0), ("00%", 4.0), ("00", 4.5), ("00", -4.0)]
        {
            assert_eq!(apply(format, number), None, "{format}");
        }
    }
}
