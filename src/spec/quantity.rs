//! Amounts such as `500m` and `1.5Gi`, held exactly.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// From 0 to 2^63-1 in steps of 10^-9: as in Kubernetes, more is capped and a finer part is rounded up.
///
/// Quantities compare by amount, so `1Ki` equals `1024`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Quantity {
    nanos: u128,
    notation: Notation,
}

/// The family of suffixes that the amount was written in, and is printed in.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

const NANOS_PER_UNIT: u128 = 1_000_000_000;
const MAX_NANOS: u128 = i64::MAX as u128 * NANOS_PER_UNIT;
const MAX_LENGTH: usize = 100;
/// Powers of 1000, from 10^-9 up.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Powers of 1024, from 1024 up.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl Quantity {
    pub const ONE: Self = Self { nanos: NANOS_PER_UNIT, notation: Notation::Decimal };

    /// The amount in thousandths, rounded up.
    pub fn milli(&self) -> u64 {
        self.nanos.div_ceil(NANOS_PER_UNIT / 1000).try_into().unwrap_or(u64::MAX)
    }

    /// The amount in whole units, rounded up.
    pub fn value(&self) -> u64 {
        self.nanos.div_ceil(NANOS_PER_UNIT).try_into().unwrap_or(u64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} characters"));
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_length = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_length);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err("it does not begin with a number".into());
        }
        let (notation, tens, kibis) = scale_of(suffix)
            .ok_or("its suffix is none of m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi and Ei (the case matters)")?;

        let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
        (0..kibis).for_each(|_| multiply_by_1024(&mut digits));
        let nanos = shift_rounding_up(&digits, tens + 9 - fraction.len() as i64);
        if text.starts_with('-') && nanos > 0 {
            return Err("it is negative".into());
        }
        Ok(Self { nanos, notation })
    }
}

/// A suffix's notation, power of 10 and power of 1024.
fn scale_of(suffix: &str) -> Option<(Notation, i64, usize)> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Decimal, index as i64 * 3 - 9, 0));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, 0, index + 1));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, exponent.into(), 0))
}

/// `digits` is decimal, least significant first.
fn multiply_by_1024(digits: &mut Vec<u8>) {
    digits.extend([0; 4]);
    let mut carry = 0;
    for digit in digits {
        let product = u32::from(*digit) * 1024 + carry;
        *digit = (product % 10) as u8;
        carry = product / 10;
    }
}

/// `digits` times 10^`shift`, rounded up and capped.
fn shift_rounding_up(digits: &[u8], shift: i64) -> u128 {
    let (dropped, kept) = digits.split_at((-shift).clamp(0, digits.len() as i64) as usize);
    let whole = kept.iter().rev().fold(0u128, |sum, &digit| sum.saturating_mul(10).saturating_add(digit.into()));
    let scaled = whole.saturating_mul(10u128.pow(shift.clamp(0, 38) as u32));
    scaled.saturating_add(dropped.iter().any(|&digit| digit != 0).into()).min(MAX_NANOS)
}

impl fmt::Display for Quantity {
    /// Kubernetes' canonical form: a whole number with the largest suffix that loses nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.nanos.is_multiple_of(1024 * NANOS_PER_UNIT) {
            let units = self.nanos / NANOS_PER_UNIT;
            let kibis = units.trailing_zeros() as usize / 10;
            return write!(f, "{}{}", units >> (10 * kibis), BINARY_SUFFIXES[kibis - 1]);
        }
        let (mut mantissa, mut thousands) = (self.nanos, 0);
        while mantissa.is_multiple_of(1000) {
            mantissa /= 1000;
            thousands += 1;
        }
        match thousands as i32 * 3 - 9 {
            exponent if exponent != 0 && self.notation == Notation::Exponent => write!(f, "{mantissa}e{exponent}"),
            _ => write!(f, "{mantissa}{}", DECIMAL_SUFFIXES[thousands]),
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.nanos.cmp(&other.nanos))
    }
}

impl TryFrom<String> for Quantity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Quantity> for String {
    fn from(quantity: Quantity) -> String {
        quantity.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn spellings_print_in_the_canonical_form() {
        let cases = [
            ("1", "1"),
            ("1000m", "1"),
            ("+1.0", "1"),
            (".5", "500m"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("1Ei", "1Ei"),
            ("1500M", "1500M"),
            ("2000", "2k"),
            ("129e6", "129e6"),
            ("1E2", "100"),
            ("1E", "1E"),
            ("0Gi", "0"),
            ("-0", "0"),
            ("1e-999999", "1e-9"),
            ("9007199254740993", "9007199254740993"),
            ("16Ei", "9223372036854775807"),
            ("1e999999", "9223372036854775807"),
        ];
        for (text, canonical) in cases {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn conversions_round_up_and_saturate() {
        assert_eq!((quantity("1100u").milli(), quantity("1100u").value()), (2, 1));
        assert_eq!((quantity("7Ei").milli(), quantity("7Ei").value()), (u64::MAX, 7 << 60));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", ".", "Mi", "-1", "1.2.3", "1 Gi", "1K", "1gi", "1GB", "1e", "1e1.5", "0x10", "١"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn generated_amounts_are_exact_and_read_back() {
        let scales: [(&str, u128); 7] = [
            ("", 1),
            ("k", 1000),
            ("G", 1_000_000_000),
            ("e4", 10_000),
            ("Ki", 1 << 10),
            ("Mi", 1 << 20),
            ("Ti", 1 << 40),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (whole, fraction) = (rng.u128(..5000), rng.u128(..40) * 25);
            let (suffix, scale) = scales[rng.usize(..scales.len())];
            let text = format!("{whole}.{fraction:03}{suffix}");
            let (parsed, milli) = (quantity(&text), (whole * 1000 + fraction) * scale);
            assert_eq!((parsed.milli().into(), parsed.value().into()), (milli, milli.div_ceil(1000)), "{text}");
            assert_eq!(quantity(&parsed.to_string()), parsed, "{text}");
        }
    }

    #[test]
    fn any_text_that_parses_reads_back() {
        let alphabet: Vec<char> = "00019999.+-eEiKmn é".chars().collect();
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(&alphabet)).collect();
            if let Ok(parsed) = text.parse::<Quantity>() {
                assert_eq!(quantity(&parsed.to_string()), parsed, "{text}");
            }
        }
    }
}
